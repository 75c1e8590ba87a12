"""Joins what two passes over one workload measured, and narrows a result to fewer steps."""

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
        ran=second.ran or first.ran,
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
        input=first.input or second.input,
        fed_at=first.fed_at or second.fed_at,
    )


def narrowed(result: Result, steady: range) -> Result:
    """For an eager device. The steady steps before `steady` join the warm-up."""
    skipped, later = steady.start - result.warmup.steps, result.steady.counts
    early = {n: each + later.get(n, ())[:skipped] for n, each in result.warmup.counts.items()}
    counts = {name: each[skipped : skipped + len(steady)] for name, each in later.items()}
    return replace(
        result,
        warmup=replace(result.warmup, steps=steady.start, counts=early),
        steady=replace(result.steady, steps=len(steady), counts=counts),
    )


def _fit(first: Fit | None, second: Fit | None) -> Fit | None:
    """On a TPU only tracing finds the lines."""
    if first and second:
        higher = max(first, second, key=lambda fit: fit.needed)
        return replace(higher, largest=higher.largest or second.largest)
    return first or second
