"""Which ops appeared and disappeared, as a hint for the rules about what a step costs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from torchgate.model.fields import Number
from torchgate.model.names import fold
from torchgate.model.summary import summarise
from torchgate.model.units import amount
from torchgate.rules.rule import Evidence

MAX_OPS = 4


def describe(evidence: Evidence) -> list[str]:
    if evidence.baseline.ops and evidence.result.ops:
        return _eager(evidence.baseline.ops, evidence.result.ops)
    return _counters(evidence)


def _eager(before: Mapping[str, Number], after: Mapping[str, Number]) -> list[str]:
    def moved(name: str) -> Number:
        return after.get(name, 0) - before.get(name, 0)

    names = sorted({*before, *after}, key=lambda name: (-abs(moved(name)), name))
    both = [name for name in names if name in before and name in after]
    parts = {
        "Gone": [f"{name} ×{amount(before[name])}" for name in names if name not in after],
        "New": [f"{name} ×{amount(after[name])}" for name in names if name not in before],
        "More": [f"{n} {amount(before[n])} → {amount(after[n])}" for n in both if moved(n) > 0],
        "Fewer": [f"{n} {amount(before[n])} → {amount(after[n])}" for n in both if moved(n) < 0],
    }
    said = " ".join(f"{label}: {_some(ops)}." for label, ops in parts.items() if ops)
    return [said] if said else []


def _some(ops: Iterable[str]) -> str:
    listed = list(ops)
    rest = len(listed) - MAX_OPS
    return ", ".join(listed if rest < 2 else [*listed[:MAX_OPS], f"and {rest} more"])


def _counters(evidence: Evidence) -> list[str]:
    before, after = fold(evidence.baseline.counters), fold(summarise(evidence.result).counters)
    rises = {name: after[name] - before.get(name, 0) for name in after if "::" in name}
    top = [name for name in sorted(rises, key=lambda n: (-rises[n], n))[:3] if rises[name] > 0]
    if not top or evidence.baseline.steps != evidence.result.steady.steps:
        return []
    moves = (f"{name} {before.get(name, 0):,} → {after[name]:,}" for name in top)
    return [f"Op counters that rose most: {', '.join(moves)}."]
