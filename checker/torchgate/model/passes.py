"""Joins what two passes over one workload measured."""

from __future__ import annotations

from dataclasses import replace

from torchgate.model.snapshot import Fit, Result


def combined(first: Result, second: Result) -> Result:
    return replace(
        first,
        steady=replace(first.steady, counts=first.steady.counts | second.steady.counts),
        totals=first.totals | second.totals,
        cost=dict(sorted((first.cost | second.cost).items())),
        ops=second.ops or first.ops,
        graphs=second.graphs or first.graphs,
        sites=second.sites or first.sites,
        modules=second.modules or first.modules,
        memory=first.memory or second.memory,
        clues=first.clues + second.clues,
        unavailable=first.unavailable | second.unavailable,
        unmeasured=first.unmeasured | second.unmeasured,
        skipped=first.skipped + second.skipped,
        methods=first.methods | second.methods,
        overheads=first.overheads | second.overheads,
        notes=tuple(dict.fromkeys(first.notes + second.notes)),
        fit=_fit(first.fit, second.fit),
        collectives=first.collectives or second.collectives,
        timeline=first.timeline or second.timeline,
    )


def _fit(first: Fit | None, second: Fit | None) -> Fit | None:
    """On a TPU only tracing finds the lines."""
    if first and second:
        return replace(first, largest=first.largest or second.largest)
    return first or second
