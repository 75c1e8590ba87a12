"""The figures that probes count one event at a time, such as warnings and conversions."""

from __future__ import annotations

from torchgate.analysis.base import Analysis, Measured, Sums
from torchgate.model.snapshot import Clue, Note
from torchgate.trace.lines import LineCosts, Naming
from torchgate.trace.trace import Segment

MAX_CLUES = 10
TRANSFERS = ("host_syncs", "transfers_to_device", "bytes_to_device", "bytes_from_device")


def _sync_lines(segment: Segment, lines: LineCosts) -> Measured:
    """The probe reads the totals itself, since a recording keeps no trace."""
    for tally, times in segment.tallies(*TRANSFERS):
        lines.add(tally.stack, tally.figure, times * tally.amount)
        lines.name(tally.stack, tally.text, Naming.SYNC)
    return Measured()


def _conversions(segment: Segment, lines: LineCosts) -> Measured:
    """Numbers that go one at a time between Python's objects and tensors, inside a single call."""
    sums = Sums(segment, lines, ["converted_elements"])
    for op, times in segment.as_written(replayed=False):
        if op.call.converts and op.call.inputs[0].shape:
            sums.add(op.stack, "converted_elements", times * op.call.inputs[0].elements)
    for tally, times in segment.tallies("converted_elements"):
        sums.add(tally.stack, tally.figure, times * tally.amount)
    return Measured(cost=sums.per_step())


def _warnings(segment: Segment, lines: LineCosts) -> Measured:
    sums, clues = Sums(segment, lines, ["slow_warnings"]), {}
    for (stack, figure, _, text), times in segment.tallies("slow_warnings"):
        sums.add(stack, figure, times)
        if stack not in clues:
            clues[stack] = Clue(figure, f"The warning: {text}", segment.trace.locations(stack, 2))
    return Measured(cost=sums.per_step(), clues=tuple(clues.values())[:MAX_CLUES])


def _switches(segment: Segment, _: LineCosts) -> Measured:
    """Each tally has the line that turned its switch on, if that is known."""
    on = {tally.text: tally.stack for tally, _ in segment.tallies("debug_switches")}
    clues = (
        Clue("debug_switches", f"The step runs with {switch}.", segment.trace.locations(stack, 1))
        for switch, stack in on.items()
    )
    return Measured(cost={"debug_switches": len(on)}, clues=tuple(clues))


def _made_up_values(segment: Segment, _: LineCosts) -> Measured:
    message = "the step's path may depend on a value that was made up"
    advice = (
        "A virtual GPU computes small tensors only. If a real run takes another branch here, or "
        "gets another shape, its figures differ."
    )
    places = (segment.trace.locations(e.stack, 1) for e, _ in segment.tallies("made_up_values"))
    return Measured(notes=tuple(Note("value-read", message, advice, at) for at in places)[:5])


MADE_UP_VALUES = Analysis("values", {}, _made_up_values, ("values",))
SYNC_LINES = Analysis("host_syncs", {}, _sync_lines, ())
CONVERSIONS = Analysis(
    "conversions", {"converted_elements": 1}, _conversions, ("ops", "conversions")
)
WARNINGS = Analysis("warnings", {"slow_warnings": 1}, _warnings, ("warnings",))
SWITCHES = Analysis("debug_switches", {"debug_switches": 2}, _switches, ("debug_switches",))
