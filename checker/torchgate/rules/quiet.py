"""Finds the timing samples for which the machine was as quiet as it was for the baseline."""

from __future__ import annotations

from torchgate.model.baseline import StoredTiming
from torchgate.model.timings import Round, Timing

# The kernel's own work takes about this share from a process on an idle machine.
WAITING_SLACK = 0.03
WAITING_FACTOR = 1.25
# A neighbour that shares a core's caches or execution units slows the reference loop instead.
REFERENCE_FACTOR = 1.2


def samples(timing: Timing, stored: StoredTiming) -> list[float]:
    return [
        sample
        for each in timing.rounds
        for number, sample in enumerate(each.samples)
        if _was_quiet(each, number, stored)
    ]


def was_stored_quietly(stored: StoredTiming) -> bool:
    """If the stored time was taken under load, a lower one may only mean less load now."""
    return stored.waiting <= WAITING_SLACK


def _was_quiet(round: Round, number: int, stored: StoredTiming) -> bool:
    """An import has neither measure. The reference loop runs after each sample."""
    waited = max(round.waited[number : number + 1], default=0)
    reference = max(round.reference[max(number - 1, 0) : number + 1], default=0)
    return waited <= WAITING_FACTOR * stored.waiting + WAITING_SLACK and (
        not stored.reference or reference <= REFERENCE_FACTOR * stored.reference
    )
