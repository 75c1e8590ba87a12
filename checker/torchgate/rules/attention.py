"""Attention that ran as one fused kernel is now spelled out.

The reasons for the tolerances:

- `unfused_attention`: Fails only in place of fused calls, so a model that was never fused may grow.
- `non_flash_attention`: Fails only in place of flash calls.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from torchgate.model.policy import Settings
from torchgate.model.snapshot import Result
from torchgate.model.units import amount
from torchgate.rules import op_changes
from torchgate.rules.figure import BeforeAfter, Change, Figure, SlowPattern
from torchgate.rules.rule import COSTS, Evidence, FigureRule, Kind, Reach


class Attention(FigureRule):
    id = "attention"
    advice = (
        "Unfused attention writes every score to memory. Call scaled_dot_product_attention, and "
        "check what turns its fused kernels off: need_weights, a mask, a dtype or a backend switch."
    )
    figures = (
        Figure(
            "unfused_attention",
            "unfused attention calls",
            scope="step",
            headline="attention no longer runs as one fused kernel: unfused calls",
            related="branch",
        ),
        Figure(
            "non_flash_attention",
            "attention calls without flash",
            scope="step",
            headline="attention left the flash kernel: slower fused calls",
            advice="The flash kernel takes no mask and no float32. Pass is_causal=True in place of "
            "a causal mask, which also skips the masked half, and use half precision.",
            related="branch",
        ),
    )
    reads = ("fused_attention",)
    explains = COSTS | {Kind.DTYPES}
    reach = Reach.ANYWHERE

    def changes(self, sides: BeforeAfter) -> Iterator[Change]:
        """Slow calls fail only where they replace faster ones, so an unfused model may grow."""
        for change in super().changes(sides):
            faster = sides.rise("fused_attention")
            if change.figure.name != "unfused_attention":
                faster -= sides.rise(change.figure.name)
            if faster and (faster < 0) == change.worse:
                yield change

    def details(self, change: Change, evidence: Evidence) -> Sequence[str]:
        return op_changes.describe(evidence)

    def slow_patterns(self, result: Result, settings: Settings) -> Iterator[SlowPattern]:
        """Leave out the calls that cpu cannot fuse and an accelerator can."""
        figure, own = self.figures[0], (s.own or s.figures for s in result.sites if not s.depth)
        calls = result.cost.get(figure.name, 0) - sum(s.get("unfused_on_cpu_only", 0) for s in own)
        if calls > 0.01:
            often = f"{amount(calls)} per step"
            yield SlowPattern(
                figure, calls, f"attention does not run as one fused kernel: unfused calls, {often}"
            )
