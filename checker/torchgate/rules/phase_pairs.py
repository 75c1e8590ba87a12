"""Pairs the phases of two measurements, and says what a rise in one of them amounts to."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from torchgate.estimate import host
from torchgate.model.baseline import StoredPhase, StoredPhases
from torchgate.model.fields import Number
from torchgate.model.phases import as_phase, main_figure
from torchgate.model.policy import Tolerance
from torchgate.model.units import KIB
from torchgate.rules.bytes_moved import BytesMoved
from torchgate.rules.figure import BeforeAfter
from torchgate.rules.flops import Flops
from torchgate.rules.host_sync import HostSync
from torchgate.rules.op_count import OpCount
from torchgate.rules.weights import negligible

# Up to this many more syncs in one phase never fail.
FEW_SYNCS = 16
# A phase has the step's tolerances, but for its time and a GPU's memory. The first figure that
# rises further gives the headline.
TOLERANCES = {
    "compiles": Tolerance(),
    "time": Tolerance(0.05),
    "flops": Flops.figures[0].tolerance,
    "host_syncs": HostSync.figures[0].tolerance,
    "ops": OpCount.figures[0].tolerance,
    "bytes_moved": BytesMoved.figures[0].tolerance,
    "device_memory": Tolerance(0.15, 64 * KIB * KIB),
}
_LIKENESSES: tuple[Callable[[StoredPhase], object], ...] = (
    lambda phase: (phase.at, phase.code, phase.period),
    lambda phase: (phase.at, phase.code),
    lambda phase: phase.code,
    lambda phase: phase.cost,
    lambda phase: (phase.at, phase.period),
    lambda phase: phase.period,
)


@dataclass(frozen=True)
class Pair:
    old: StoredPhase | None
    new: StoredPhase | None
    # The old phase's function and its number there, or else the new one's.
    name: str
    # Where the new one stands among its side's.
    index: int = -1
    # Whether the side that lacks it may only have stopped too early.
    may_be_missed: bool = False


def pairs(old: StoredPhases, new: StoredPhases) -> Iterator[Pair]:
    matched: dict[int, int] = {}
    for likeness in _LIKENESSES:
        for index, phase in enumerate(new.found):
            free = (n for n in range(len(old.found)) if n not in matched.values())
            same = next((n for n in free if likeness(old.found[n]) == likeness(phase)), None)
            if index not in matched and same is not None:
                matched[index] = same
    names, added = _names(old), _names(new, "+")
    for index, phase in enumerate(new.found):
        if index in matched:
            yield Pair(old.found[matched[index]], phase, names[matched[index]], index)
        else:
            yield Pair(None, phase, added[index], index, _is_beyond(phase, old))
    for index, phase in enumerate(old.found):
        if index not in matched.values():
            yield Pair(phase, None, names[index], may_be_missed=_is_beyond(phase, new))


def _names(phases: StoredPhases, sign: str = "#") -> list[str]:
    places = [each.at for each in phases.found]
    return [f"{at}{sign}{places[: n + 1].count(at)}" for n, at in enumerate(places)]


def _is_beyond(phase: StoredPhase, search: StoredPhases) -> bool:
    is_cut_short = any(each.partial for each in search.found)
    if phase.found_after:
        return phase.found_after > search.steps
    return bool(search.untried) and (is_cut_short or phase.period >= search.untried)


class Segments:
    """Both sides' ordinary steps and phases. A phase weighs one step in each of its periods."""

    def __init__(self, sides: BeforeAfter) -> None:
        self.settings = sides.settings
        self.before, self.after = as_phase(sides.before), as_phase(sides.after)
        for step, side in ((self.before, sides.old), (self.after, sides.new)):
            step["host_syncs"] = step.get("host_syncs", 0) / (side.steps or 1)
        old, new = sides.old.phases, sides.new.phases
        self.pairs = list(pairs(old, new)) if old and new else []
        self.is_timed = "time" in self.before and "time" in self.after
        # With an estimate, time is judged in place of ops and bytes.
        left_out = ("ops", "bytes_moved") if self.is_timed else ()
        self.figures = [
            n for n in TOLERANCES if n in self.before and n in self.after and n not in left_out
        ]
        self.main = main_figure({name: self.before[name] for name in self.figures})

    def matters(self, name: str, rise: Number, each_time: Number, doubled: bool) -> bool:
        """`rise` is for one step. A large phase that has doubled matters however rare it is."""
        step = self.before[name]
        if name == "compiles":
            return (
                self.matters("time", rise * host.COMPILE, 0, False) if self.is_timed else rise > 0
            )
        if name == "host_syncs":
            return not self.is_timed and each_time > FEW_SYNCS and rise > 1
        if doubled and each_time > max(step, TOLERANCES[name].absolute):
            return True
        if name == "time":
            return rise > negligible(step, self.settings)
        return rise > (Tolerance(0.01) if name == "flops" else TOLERANCES[name]).allowance(step)

    def growth_of_step(self, name: str) -> float:
        """A phase may keep pace with the step, which is judged by itself."""
        before = self.before[name]
        return (
            max(self.after[name] / before - 1, 0)
            if before and name not in ("host_syncs", "compiles")
            else 0
        )

    def gone(self) -> dict[str, float]:
        """Return the work per step that phases no longer do. Another phase may have taken it."""
        total = dict.fromkeys(self.figures, 0.0)
        for pair in self.pairs:
            if pair.old and not (pair.may_be_missed or (pair.new and pair.new.partial)):
                left = per_step(replace(pair.new, period=pair.old.period)) if pair.new else {}
                for name in total:
                    total[name] += max(per_step(pair.old).get(name, 0) - left.get(name, 0), 0)
        return total


def per_step(phase: StoredPhase) -> dict[str, float]:
    return {name: n / phase.period for name, n in phase.cost.items() if name != "device_memory"}
