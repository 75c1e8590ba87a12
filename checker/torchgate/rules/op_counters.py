"""torch_xla's op counters as a hint for the rules about a step's size."""

from __future__ import annotations

from torchgate.model.names import fold
from torchgate.model.summary import summarise
from torchgate.rules.rule import Evidence


def largest_rises(evidence: Evidence) -> list[str]:
    before, after = fold(evidence.baseline.counters), fold(summarise(evidence.result).counters)
    rises = {name: after[name] - before.get(name, 0) for name in after if "::" in name}
    top = [name for name in sorted(rises, key=lambda n: (-rises[n], n))[:3] if rises[name] > 0]
    if not top or evidence.baseline.steps != evidence.result.steady.steps:
        return []
    moves = (f"{name} {before.get(name, 0):,} → {after[name]:,}" for name in top)
    return [f"Op counters that rose most: {', '.join(moves)}."]
