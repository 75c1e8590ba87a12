"""Turns the steady steps' events into a step's time, and says where that time goes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from torchgate.estimate.events import Cause, Event, Kind
from torchgate.estimate.streams import Ending, Streams, critical_path, main_stream

FIGURES = ("step_time", "device_time", "host_time")
# A kernel with less of the device's time gets no figure of its own.
MIN_SHARE = 0.005
# The steps are played so many times in a row, for the host to get as far ahead as it will.
ROUNDS = 3


@dataclass(frozen=True)
class Estimate:
    """Seconds for one step."""

    # `step_time` and `device_time`, in parts by what bounds them, and `host_time`. Each part of
    # `basis_time` is the device's time whose prices have one basis. Each part of
    # `kernel_time` is one kind of kernel, and of `exposed_time` what one cause adds to the step.
    figures: dict[str, float]
    # By figure and place: its part of the critical path, and the time that a slow kernel loses.
    places: dict[tuple[str, Hashable], float]
    # The first step on an idle chip.
    spans: list[Ending]


def estimate(steps: Sequence[Sequence[Event]]) -> Estimate:
    """The steps follow each other with no wait between them, as in a training loop."""
    events = [event for step in steps for event in step]
    main, spans = main_stream(events), list[Ending]()
    Streams(main).play(steps[0], spans)
    last, period = _steady(events, main)
    figures, causes = _totals(events)
    figures["step_time"] = period
    places: dict[tuple[str, Hashable], float] = defaultdict(float)
    # The last round ends with work that the next one would hide, so take the one before.
    for event, seconds in critical_path(last, last[0] - 2 * period, last[0] - period):
        figures[f"step_time.{event.cost.bound}"] += seconds
        places["step_time", event.place] += seconds / len(steps)
        if (cost := event.cost).least:
            lost = seconds * (1 - cost.least / cost.seconds) / len(steps)
            places[f"exposed_time.{cost.cause}", event.place] += lost
    for cause in sorted(causes):
        figures[f"exposed_time.{cause}"] = period - _steady(events, main, cause)[1]
    # Sums of floats leave traces where there is nothing.
    kept = {
        name: seconds / len(steps)
        for name, seconds in figures.items()
        if name in FIGURES or seconds > period * 1e-9
    }
    return Estimate(kept, places, spans)


def step_time(events: Sequence[Event]) -> float:
    """Alone, which takes a fraction of the work."""
    return _steady(events, main_stream(events))[1]


def _steady(
    events: Sequence[Event], main: int, without: Cause | None = None
) -> tuple[Ending, float]:
    """The end of the last round, and its distance from that of the one before."""
    streams = Streams(main, without)
    for _ in range(ROUNDS):
        earlier = streams.last()[0]
        streams.play(events)
    return streams.last(), streams.last()[0] - earlier


def _totals(events: Sequence[Event]) -> tuple[dict[str, float], set[Cause]]:
    figures: dict[str, float] = defaultdict(float, dict.fromkeys(FIGURES, 0.0))
    kernels: dict[str, float] = defaultdict(float)
    bounds: dict[str, float] = defaultdict(float)
    causes: set[Cause] = set()
    for kind, cost, *_ in events:
        causes.add(cost.cause)
        if kind is Kind.LAUNCH or kind is Kind.REPLAY:
            kernels[cost.name] += cost.seconds
            bounds[cost.bound] += cost.seconds
            figures[f"basis_time.{cost.basis}"] += cost.seconds * (not cost.unknown)
        else:
            figures["host_time"] += cost.seconds
    figures["device_time"] = total = sum(bounds.values())
    figures |= {f"device_time.{bound}": seconds for bound, seconds in bounds.items()}
    figures |= {f"kernel_time.{k}": n for k, n in kernels.items() if n >= MIN_SHARE * total}
    return figures, causes - {""}
