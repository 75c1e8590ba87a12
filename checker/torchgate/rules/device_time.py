"""The estimate of a step's time on the virtual TPU rose."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from torchgate.model.policy import Tolerance
from torchgate.model.report import ChipUse, Row
from torchgate.model.snapshot import Location, Result
from torchgate.rules.figure import Change, Figure
from torchgate.rules.rule import Case, Evidence, FigureRule, Kind, ResultRule


class DeviceTime(FigureRule, ResultRule):
    id = "device-time"
    advice = (
        "The TPU compiler makes a slower program of these lines. Look for 64-bit types, a higher "
        "matmul precision, or something that keeps ops from fusing."
    )
    figures = (
        Figure(
            "device_time",
            "estimated step time",
            "seconds",
            "step",
            Tolerance(0.10, 5e-6),
            sites=("device_us",),
        ),
    )
    reads = ("unestimated",)
    kind = Kind.SIZE

    def headline(self, change: Change, result: Result) -> str:
        return f"the estimated step is {'slower' if change.worse else 'faster'}"

    def first_lines(self, change: Change, evidence: Evidence) -> Sequence[Location]:
        holders = evidence.holders(replace(change.figure, sites=("matmul_passes",)))
        raised = (each.site for each in holders if each.excess > 0 and not each.site.depth)
        return [replace(site.at, note="precision raised at") for site in raised]

    def details(self, change: Change, evidence: Evidence) -> Sequence[str]:
        share = evidence.result.cost.get("unestimated", 0)
        return [f"{share:.0%} of this estimate is only a guess."] if share else []

    def show(self, case: Case, row: Row) -> Row:
        """Every workload on the virtual TPU shows its figures, whatever the verdict."""
        now = case.result.cost
        if "device_memory" not in now or "device_capacity" not in now:
            return row
        earlier = next((each.cost for each in (case.base, case.baseline) if each), {})
        use = ChipUse(
            now["device_memory"],
            now["device_capacity"],
            now.get("device_time"),
            now.get("unestimated", 0),
            earlier.get("device_memory"),
            earlier.get("device_time"),
        )
        return replace(row, chip=use)
