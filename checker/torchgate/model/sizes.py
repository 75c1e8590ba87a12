"""The names, in a result's `cost`, of how much data a step consumes."""

from __future__ import annotations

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
# These follow the size. The part of it that has a figure's name is the share of the figure that
# grows with it, and `residual` is the standard error that this leaves, as a share.
FITTED, RESIDUAL = ("step_time", "flops", "bytes_moved"), "residual"
# The seconds that a step's input needs. It is measured, so a baseline keeps it apart.
INPUT_TIME = "input_time"
# Fewer seconds of input in a step, or of a start, are lost in the noise, and count as 0.
LEAST_INPUT, LEAST_START = 0.001, 5


def samples_ratio(before: Mapping[str, Number], after: Mapping[str, Number]) -> float:
    """How many times the samples of an earlier step a later one has. 1 if either is unknown."""
    old, new = (each.get(f"{SAMPLES}.{MEAN}", each.get(SAMPLES)) for each in (before, after))
    return new / old if old and new else 1.0
