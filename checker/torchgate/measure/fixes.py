"""Measures a workload with each promising fix, and then with the best of them together."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from torchgate.judge.fixes import Tried, enough_workers, signs
from torchgate.measure.variants import Variants
from torchgate.measure.workers import passes
from torchgate.model.fixes import LEAST_SHARE, Fix, for_device
from torchgate.model.snapshot import Result
from torchgate.model.workload import Workload


def tried(workload: Workload, before: Result, variants: Variants) -> list[Tried]:
    """Only the ordinary step is measured."""
    workload = replace(passes.with_steps_of(before, workload), phase_budget=0)

    def measure(sets: Sequence[tuple[Fix, ...]], so_far: Result) -> Iterator[Tried]:
        labels = {f"{workload.name} with {', '.join(e.label for e in own)}": own for own in sets}
        workers = enough_workers(so_far)
        workloads = {
            label: replace(workload, fixes=tuple(each.name for each in own), workers=workers)
            for label, own in labels.items()
        }
        found = dict(variants.each(workloads))
        return (Tried(own, found[k].result, found[k].fixed) for k, own in labels.items())

    known, seen = for_device(workload.device).values(), signs(before)
    own = [(each,) for each in known if each.is_promising(seen)]
    alone = {each.fixes[0].name: each for each in measure(own, before)}
    best = Tried((), before, {})
    # One fix can make another promising, or needless.
    for fix in known:
        first = alone.get(fix.name)
        if (first and first.problem) or not fix.is_promising(signs(best.result)):
            continue
        more = next(measure([(*best.fixes, fix)], best.result)) if best.fixes else first
        best = more if more and _is_better(more, best) else best
    return [*alone.values(), *[best] * bool(best.fixes[1:])]


def _is_better(more: Tried, best: Tried) -> bool:
    """A shorter step counts even while the chip waits for its input, which is fixed last."""
    if more.problem:
        return False
    now, was = (each.result.cost["step_time"] for each in (more, best))
    return now < (1 - LEAST_SHARE) * was or more.helps(best.result)
