"""The devices wait for each other more often, or exchange more.

The reasons for the tolerances:

- `collectives`: Each one is a wait for every device.
- `collective_bytes`: The compiler adds small exchanges of its own.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from torchgate.model.policy import Tolerance
from torchgate.model.snapshot import Result
from torchgate.model.targets import TPU_DEVICES, device_of
from torchgate.model.units import KIB
from torchgate.rules.figure import BeforeAfter, Change, Figure
from torchgate.rules.rule import Evidence, FigureRule, Kind, moved_parts

_EAGER_ADVICE = (
    "Every rank waits here. With DDP, no_sync() must cover the forward pass too. With FSDP, check "
    "reshard_after_forward and reduce_dtype, and with DTensor the placements. Send small tensors "
    "together, and metrics rarely."
)


class Collectives(FigureRule):
    id = "collectives"
    advice = "Check the sharding of these operands: a mismatch makes XLA move data between devices."
    figures = (
        Figure("collectives", "collectives", scope="step"),
        Figure(
            "collective_bytes", "bytes in collectives", "bytes", "step", Tolerance(0.05, 4 * KIB)
        ),
    )
    kind = Kind.GRAPHS
    explains = frozenset({Kind.SIZE, Kind.GRAPHS})

    def changes(self, sides: BeforeAfter) -> Iterator[Change]:
        # XLA's CPU backend does not say which line a collective comes from.
        sites = () if sides.has("collective_bytes") else ("result_bytes",)
        steps = sides.old.steps, sides.new.steps
        for change in super().changes(sides):
            name = change.figure.name
            kinds = [part for part in sides.after if part.startswith(f"{name}.")]
            kind = max(kinds, key=sides.rise, default="").partition(".")[2]
            headline = f"more {change.figure.label} ({kind})" if kind else ""
            if name == "collectives" and all(steps) and steps[0] != steps[1]:
                # A rare collective averages differently over different numbers of steps.
                change = replace(change, tolerated=max(change.tolerated, 1 / min(steps) + 0.01))
            yield replace(change, figure=replace(change.figure, sites=sites, headline=headline))

    def advice_for(self, result: Result) -> str:
        return self.advice if device_of(result.target) in TPU_DEVICES else _EAGER_ADVICE

    def details(self, change: Change, evidence: Evidence) -> Sequence[str]:
        sides = evidence.baseline.cost, evidence.result.cost
        said = moved_parts("By kind", change.figure, evidence)
        before, after = (each.get("flops", 0) for each in sides)
        if before and change.before and after / before - 1 > change.size / change.before / 2:
            said.append("FLOPs rose with them, so the model itself may have grown.")
        return said
