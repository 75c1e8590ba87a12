"""Shares a change in a step's estimated time out among the causes that were found."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from torchgate.judge.decide import Decision, Status
from torchgate.rules.rule import Kind

# A cause, and then its effects.
Group = Sequence[Decision]


def shares(groups: Sequence[Group], step: Decision | None) -> list[float]:
    """Groups with one source of cost split it. The first cause without a price has the rest."""
    priced: list[dict[str, float]] = []
    for group in groups:
        own: dict[str, float] = {}
        for weight in (each.weight for each in group if each.change.worse):
            if weight.seconds is not None:
                own[weight.source] = max(own.get(weight.source, 0), weight.seconds)
        priced.append(own)
    claims = Counter(source for own in priced for source in own)
    found = [float(sum(n / claims[source] for source, n in own.items())) for own in priced]
    unpriced = (n for n, group in enumerate(groups) if _may_cost_any_time(group[0]))
    if step and (first := next(unpriced, None)) is not None:
        found[first] += max(unexplained(step, groups, found), 0)
    return found


def unexplained(step: Decision, groups: Sequence[Group], seconds: Sequence[float]) -> float:
    """The part of a step's rise that no failing group has, leaving compiles and phases aside."""
    failing = [(g, n) for g, n in zip(groups, seconds, strict=True) if g[0].status is step.status]
    apart = (
        (e.weight.source, e.weight.seconds or 0)
        for g, _ in failing
        for e in g
        if e.weight.is_outside
    )
    outside = sum(dict(sorted(apart)).values())
    return step.own * step.change.worse - sum(n for _, n in failing) + outside


def _may_cost_any_time(cause: Decision) -> bool:
    knows_why = cause.rule.names_cause and Kind.SIZE in cause.rule.explains
    return (
        cause.status in (Status.FAILED, Status.INHERITED)
        and knows_why
        and not cause.weight.is_known
    )
