"""Estimates a step's time on a chip without running on one. Pure, and the standard library only."""

# The revision of the figures in seconds. Raise it with any change to a formula or a constant: a
# baseline's estimates from another revision then do not fail unchanged code. A change to a chip's
# file needs none, since a baseline has that chip's digest.
REVISION = 4
# By device: the real step over the estimate, from the 10th to the 90th percentile of the published
# steps in docs/benchmarks.md.
RANGES = {"cuda": (0.92, 1.09), "xla": (1.02, 1.35)}
# For a GPU's step that trains convolutions: the 90th percentile of timm's table of training.
MOST_WITH_CONVOLUTIONS = 1.67
