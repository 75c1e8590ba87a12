"""The names, in a result's `cost`, of how much data a step consumes."""

from __future__ import annotations

import math
from collections.abc import Mapping

from torchgate.model.fields import Number

# In a step, over all ranks. Tokens include padding.
SAMPLES, TOKENS = "samples", "tokens"
# The batches that the samples of one rank come in.
BATCHES = "samples.batches"
# The elements of the model's input in a step or, if the samples are unknown, of so many operands.
SIZE, OPERANDS = "input_size", "input_size.operands"
# If samples or sizes vary, each has parts: its mean over all the batches that were seen, and that
# mean's standard error. The size has the largest of a batch too.
MEAN, ERROR, LARGEST = "mean", "error", "largest"
# The part of the size that has a figure's name is the share of the figure that grows
# with it, and `residual` is the standard error that this leaves, as a share.
RESIDUAL = "residual"
# A difference within so many standard errors is put down to the order of the data.
CHANCE = 3.5
# The seconds that a step's input needs. It is measured, so a baseline keeps it apart.
INPUT_TIME = "input_time"
# The fields of an input's cost that are about phases and later stages.
PERIODIC_INPUT = "periodic", "periodic_sleep", "periodic_slack"
# It follows the digest of a line, for the time that the line takes there.
IN_PHASES = "p"
# Fewer seconds of input in a step, or of a start, are lost in the noise, and count as 0.
LEAST_INPUT, LEAST_START = 0.001, 5


def samples_ratio(before: Mapping[str, Number], after: Mapping[str, Number]) -> float:
    """How many times the samples of an earlier step a later one has. 1 if either is unknown."""
    return beyond_chance(SAMPLES, before, after, 1) if after.get(SAMPLES) else 1


def beyond_chance(
    name: str, old: Mapping[str, Number], new: Mapping[str, Number], expected: float
) -> float:
    """The ratio of a figure's means over all batches, or `expected` if chance may explain it."""
    before, after = (each.get(f"{name}.{MEAN}", each.get(name, 0)) for each in (old, new))
    errors = old.get(f"{name}.{ERROR}", 0) * expected, new.get(f"{name}.{ERROR}", 0)
    if not before or abs(after - before * expected) <= CHANCE * math.hypot(*errors):
        return expected
    return after / before
