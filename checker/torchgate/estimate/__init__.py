"""Estimates a step's time on a chip without running on one. Pure, and the standard library only."""

# The revision of the figures in seconds. Raise it with any change to a cost or a rate: a baseline's
# estimates from another revision then do not fail unchanged code.
REVISION = 3
