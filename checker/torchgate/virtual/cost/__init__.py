"""Estimates the time, traffic and memory of a program that the TPU compiler has compiled."""

from torchgate.virtual.cost.estimator import Estimate, estimate
from torchgate.virtual.cost.liveness import Buffer
from torchgate.virtual.cost.wire import UnreadableProgram

__all__ = ["Buffer", "Estimate", "UnreadableProgram", "estimate"]
