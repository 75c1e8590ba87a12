"""The step needs more memory than the chip has."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from torchgate.model.baseline import Baseline
from torchgate.model.policy import Settings
from torchgate.model.report import Finding
from torchgate.model.snapshot import Result
from torchgate.model.units import amount
from torchgate.rules.figure import BeforeAfter, Change, Figure, Flaw
from torchgate.rules.memory import where_it_grew
from torchgate.rules.rule import COSTS, Case, Evidence, FigureRule, Kind, Reach, ResultRule, Ruling


class DoesNotFit(FigureRule, ResultRule):
    """Crossing the limit is a change like any other. Staying beyond it is a standing note."""

    id = "does-not-fit"
    advice = (
        "Shard the largest tensors, compute them in chunks, rematerialise activations, or use a "
        "smaller batch."
    )
    figures = (
        Figure(
            "over_capacity",
            "device memory",
            "bytes",
            "step",
            sites=("device_memory",),
            related="size",
        ),
    )
    reads = ("device_capacity", "startup_memory")
    explains = COSTS | {Kind.GRAPHS}
    reach = Reach.ANYWHERE
    warns_in_update = True

    def changes(self, sides: BeforeAfter) -> Iterator[Change]:
        if sides.has("device_memory") and (capacity := sides.after.get("device_capacity")):
            before, after = sides.before["device_memory"], sides.after["device_memory"]
            if (before > capacity) != (after > capacity):
                figure = sides.configured(self.figures[0], self.id)
                yield Change(figure, before, after, after > capacity, abs(after - before), 0)

    def is_stored(self, name: str, baseline: Baseline) -> bool:
        return "device_memory" in baseline.cost

    def headline(self, change: Change, result: Result) -> str:
        return "no longer fits the chip" if change.worse else "now fits the chip"

    def extent(self, figure: Figure, result: Result) -> str:
        return f" of {amount(result.cost['device_capacity'], 'bytes')}"

    def details(self, change: Change, evidence: Evidence) -> Sequence[str]:
        return where_it_grew(evidence)

    def judge(self, case: Case) -> Iterator[Ruling]:
        result = case.result
        capacity = result.cost.get("device_capacity")
        if not capacity or case.settings.severity(self.id) == "ignore":
            return
        stored = case.baseline.cost.get("device_memory") if case.baseline else None
        what, figure = "the step", "device_memory"
        if result.cost.get(figure, 0) <= capacity:
            what, figure = "the set-up or a warm-up step", "startup_memory"
        elif stored is not None and stored <= capacity:
            return
        if needed := result.cost.get(figure):
            sizes = (amount(each, "bytes") for each in (needed, capacity))
            message = f"{what} does not fit the chip: it needs {' of '.join(sizes)}"
            finding = Finding(
                result.name, result.target, self.id, "note", message, advice=self.advice
            )
            yield Ruling(finding, self.figures[0] if figure == "device_memory" else None)

    def flaws(self, result: Result, settings: Settings) -> Iterator[Flaw]:
        needed, capacity = (
            result.cost.get(each, 0) for each in ("device_memory", "device_capacity")
        )
        if 0 < capacity < needed:
            sizes = " of ".join(amount(each, "bytes") for each in (needed, capacity))
            yield Flaw(self.figures[0], needed, f"the step does not fit the chip: it needs {sizes}")
