"""Measures a sweep's combinations in rounds, since a search needs its earlier results."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from torchgate.measure.largest import Search, Seen, Trial
from torchgate.measure.variants import Measured, Variants
from torchgate.model.sweep import Combination
from torchgate.model.workload import Workload

Maker = Callable[[Combination], Workload]


@dataclass(frozen=True)
class Outcome:
    asked: Combination
    # The same with the value that a search found.
    combination: Combination
    measured: Measured
    # Of a search: the values that it tried, and what it cannot say.
    values: tuple[int, ...] = ()
    note: str = ""


class _Run(NamedTuple):
    combination: Combination
    trial: Trial | None = None

    @property
    def filled(self) -> Combination:
        return self.combination.at(self.trial.value) if self.trial else self.combination

    def __str__(self) -> str:
        return str(self.filled)


def outcomes(
    combinations: Sequence[Combination], make: Maker, variants: Variants
) -> Iterator[Outcome]:
    """Each as soon as it is known."""
    shared: dict[object, list[Seen]] = defaultdict(list)
    searches: dict[Combination, Search] = {}
    for each in (each for each in combinations if each.is_search):
        chip = make(each.at(1)).chip
        assert chip
        alike = chip.tpu and chip.tpu.chips, each.ranks, each.params
        searches[each] = Search(chip.capacity(bool(each.ranks)), shared[alike])
    runs, done = [_Run(each) for each in combinations if not each.is_search], {}
    left = len(combinations)
    while runs := [*_next(searches), *runs]:
        variants.progress.say(f"{len(combinations) - left} of {len(combinations)} are done")
        for run, measured in variants.each({each: _workload(each, make) for each in runs}):
            runs.remove(run)
            if run.trial is None:
                left -= 1
                yield Outcome(run.combination, run.combination, measured)
                continue
            done[run], fit = measured, None if measured.result.error else measured.result.fit
            search = searches[run.combination]
            search.add(Seen(run.trial, fit.needed, fit.capacity) if fit else Seen(run.trial))
            if not (search.next() or any(e.combination == run.combination for e in runs)):
                left -= 1
                yield _found(run.combination, searches.pop(run.combination), done)


def _next(searches: dict[Combination, Search]) -> list[_Run]:
    """One chip's first runs serve all. The longer runs start first."""
    first = {id(each.shared): each for each in reversed(searches.values())}
    own = (
        (k, each) for k, each in searches.items() if each.shared or first[id(each.shared)] is each
    )
    runs = [_Run(combination, trial) for combination, each in own for trial in each.next()]
    return sorted(runs, key=lambda each: not (each.trial and each.trial.is_whole))


def _workload(run: _Run, make: Maker) -> Workload:
    own = make(run.filled)
    if run.trial and not run.trial.is_whole:
        return replace(own, name=f"{own.name}, short", warmup=1, steps=1, phase_budget=0)
    return own


def _found(combination: Combination, search: Search, done: dict[_Run, Measured]) -> Outcome:
    trials = sorted(each.trial for each in search.own)
    values, best = tuple(dict.fromkeys(each.value for each in trials)), search.best
    least = [each for each in trials if each.value == search.above][-1:] or trials
    run = _Run(combination, Trial(best, True) if best else least[0])
    above = [done[_Run(combination, each)].result for each in trials if each.value == best + 1]
    note = ""
    if search.is_unbounded:
        note = "memory stops growing with this value, so there is no largest one"
    elif search.above > best + 1:
        note = "the search ended before it found the largest value"
    elif best and (error := above[-1].error):
        note = f"memory is not the limit: with {best + 1}, it {error.message}"
    elif best and (fit := (result := done[run].result).fit):
        reserved = result.cost.get("reserved_memory", 0)
        if (
            reserved > fit.capacity
            and 1 <= (safe := search.predicted(reserved - fit.needed)) < best
        ):
            note = f"set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, or use about {safe:.0f}"
    return Outcome(combination, run.filled, done[run], values, note)
