"""The step runs more instructions. The finding names the functions behind that."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

from torchgate.model import timings
from torchgate.model.baseline import Baseline, StoredInstructions
from torchgate.model.fields import Number
from torchgate.model.policy import Settings, Tolerance
from torchgate.model.report import Delta, Finding
from torchgate.model.sizes import samples_ratio
from torchgate.model.snapshot import Result
from torchgate.model.summary import MAX_FUNCTIONS, build_of, stored_instructions
from torchgate.rules import builds
from torchgate.rules.rule import Case, Judgement, ResultRule

TOLERANCE = Tolerance(0.02)
# Outside the allocators, the same code counts up to this much differently in another process.
NOISE = Tolerance(0.002)
# glibc's and CPython's. Their paths depend on what else the heap holds; their callers' do not.
_ALLOCATOR = re.compile(
    r"(malloc|free|calloc|realloc|unlink_chunk|malloc_consolidate|alloc_perturb"
    r"|_int_(malloc|free\w*|realloc|memalign)|_PyObject_(Malloc|Free|Calloc|Realloc)"
    r"|pymalloc_\w+|allocate_from_new_pool|insert_to_(free|used)pool)"
)
MAX_DELTAS = 20


class Instructions(ResultRule):
    id = "instructions"
    advice = "Start with the functions that grew the most."

    def judge(self, case: Case) -> Iterable[Judgement]:
        result, sides = case.result, (case.result, case.baseline, case.settings)
        if case.settings.severity(self.id) == "ignore":
            return ()
        if not result.instructions:
            message = "the baseline holds instructions, but the workload no longer counts them"
            note = Finding(result.name, result.target, self.id, "note", message, self.id)
            return [Judgement(note)] if case.baseline and case.baseline.instructions else ()
        found = stored(*sides)
        if before := on_base(result):
            added = NOISE.exceeded(*map(outside_allocators, (before, result.instructions)))
            return map(
                Judgement,
                builds.choose_findings(paired(*sides), found, case.base_can_excuse and not added),
            )
        if case.baseline and not stored_entry(result, case.baseline):
            found = builds.not_comparable(result, self.id)
        return [Judgement(found)] if found else ()

    def update(self, case: Case, new: Baseline, always: bool) -> Baseline:
        result = case.result
        if result.instructions is None:
            return new
        found = paired(result, new, case.settings)
        confirmed = stored(result, new, case.settings) is not None
        if found and found.status == "regression" and found.baseline and found.current:
            new = builds.accept(new, result, self.id, found.current / found.baseline)
        if always or confirmed or not stored_entry(result, new):
            entry = stored_instructions(result.instructions, build_of(result))
            new = replace(new, instructions=builds.with_entry(new.instructions, entry))
        return new


def outside_allocators(counted: timings.Instructions) -> float:
    inside = (n for name, n in counted.functions.items() if _ALLOCATOR.fullmatch(name))
    return counted.total - sum(inside)


def stored_entry(result: Result, baseline: Baseline | None) -> StoredInstructions | None:
    return builds.entry_for(result, baseline.instructions if baseline else ())


def stored(result: Result, baseline: Baseline | None, settings: Settings) -> Finding | None:
    entry = stored_entry(result, baseline)
    if not (entry and baseline):
        return None
    total = entry.total * samples_ratio(baseline.cost, result.cost)
    return _compare(result, replace(entry, total=total), settings, 1.0)


def on_base(result: Result) -> timings.Instructions | None:
    """For as many samples as the result has."""
    base = result.base.result if result.base else None
    if not (base and base.instructions):
        return None
    total = base.instructions.total * samples_ratio(base.cost, result.cost)
    return replace(base.instructions, total=total)


def paired(result: Result, baseline: Baseline | None, settings: Settings) -> Finding | None:
    before = on_base(result)
    accepted = builds.accepted_ratio(result, baseline, "instructions")
    return _compare(result, before, settings, accepted) if before else None


def _compare(
    result: Result,
    before: timings.Instructions | StoredInstructions,
    settings: Settings,
    accepted: float,
) -> Finding | None:
    after = result.instructions
    tolerance = settings.tolerance("instructions") or TOLERANCE
    if after is None:
        return None
    worse = tolerance.exceeded(before.total, after.total)
    if not worse and not tolerance.exceeded(after.total, before.total):
        return None
    found = Finding(
        result.name,
        result.target,
        "instructions",
        "improvement",
        f"{'more' if worse else 'fewer'} instructions, {before.total:,.0f} → {after.total:,.0f} "
        f"per step, {after.total / before.total - 1:+.1%}",
        "instructions",
        before.total,
        after.total,
        deltas=deltas(before.functions, after.functions, isinstance(before, StoredInstructions)),
    )
    if not worse:
        return found
    if not tolerance.exceeded(before.total * accepted, after.total):
        return replace(found, status="note", excuse="accepted")
    if settings.severity("instructions") == "note":
        return replace(found, status="note", excuse="policy")
    places = (replace(result.at, note="observed at"),) if result.at else ()
    return replace(found, status="regression", advice=Instructions.advice, locations=places)


def deltas(
    before: Mapping[str, Number], after: Mapping[str, Number], is_stored: bool
) -> tuple[Delta, ...]:
    """A baseline keeps only its largest functions, so one that it lacks may have been small."""
    cut = min(before.values()) if is_stored and len(before) >= MAX_FUNCTIONS else 0
    changes = {
        name: round(after.get(name, 0) - before.get(name, min(cut, after.get(name, 0))))
        for name in before.keys() | after.keys()
    }
    ranked = sorted(
        (name for name in changes if changes[name]), key=lambda n: (-abs(changes[n]), n)
    )
    return tuple(Delta(name, changes[name]) for name in ranked[:MAX_DELTAS])
