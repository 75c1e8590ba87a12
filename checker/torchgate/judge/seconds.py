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
        prices = (each.price for each in group if each.price and each.change.worse)
        own: dict[str, float] = {}
        for source, seconds, *_ in prices:
            own[source] = max(own.get(source, 0), seconds)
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
    prices = (e.price for g, _ in failing for e in g if e.price and e.price.is_outside)
    outside = sum({each.source: each.seconds for each in sorted(prices)}.values())
    return step.own * step.change.worse - sum(n for _, n in failing) + outside


def _may_cost_any_time(cause: Decision) -> bool:
    has_price = cause.price and cause.price.decides
    knows_why = cause.rule.names_cause and Kind.SIZE in cause.rule.explains
    return cause.status in (Status.FAILED, Status.INHERITED) and knows_why and not has_price
