"""Judges instruction counts, and explains a change by the functions behind it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from torchgate.judge.summary import MAX_FUNCTIONS, build_of
from torchgate.judge.timing import accepted_ratio
from torchgate.model.baseline import Baseline, Number, StoredInstructions
from torchgate.model.metrics import ADVICE, INSTRUCTIONS_TOLERANCE
from torchgate.model.policy import Settings
from torchgate.model.report import Delta, Finding
from torchgate.model.snapshot import Instructions, Result

MAX_DELTAS = 20


def stored_entry(result: Result, baseline: Baseline | None) -> StoredInstructions | None:
    entries = baseline.instructions if baseline else ()
    return next((entry for entry in entries if entry.build.covers(build_of(result))), None)


def stored(result: Result, baseline: Baseline | None, settings: Settings) -> Finding | None:
    entry = stored_entry(result, baseline)
    return _compare(result, entry, settings, 1.0) if entry else None


def on_base(result: Result) -> Instructions | None:
    return result.base.result.instructions if result.base and result.base.result else None


def paired(result: Result, baseline: Baseline | None, settings: Settings) -> Finding | None:
    before = on_base(result)
    accepted = accepted_ratio(result, baseline, "instructions")
    return _compare(result, before, settings, accepted) if before else None


def _compare(
    result: Result, before: Instructions | StoredInstructions, settings: Settings, accepted: float
) -> Finding | None:
    after = result.instructions
    tolerance = settings.tolerance("instructions") or INSTRUCTIONS_TOLERANCE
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
    return replace(found, status="regression", advice=ADVICE["instructions"], locations=places)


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
