"""Findings about what could not be compared: lost figures, older methods and renamed counters."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from torchgate.judge.explain import effect_of
from torchgate.model.chips import PRICES
from torchgate.model.fields import Severity
from torchgate.model.names import canonical
from torchgate.model.phases import SEARCH
from torchgate.model.policy import Settings
from torchgate.model.report import Finding, Status
from torchgate.model.snapshot import Result
from torchgate.rules import PROBE, RULE_OF
from torchgate.rules.figure import BeforeAfter, Change
from torchgate.rules.phase import Phase

_LOST = (
    "What was not measured has not passed. To stop gating a figure, delete it from the baseline, "
    "or set `severities: {probe: note}` in the policy."
)
_FAILED = (
    "What was not measured has not passed, and is not stored. To go on without it, set "
    "`severities: {probe: note}` in the policy."
)


def unmeasured(
    result: Result, lost: Mapping[str, Severity], settings: Settings
) -> Iterator[Finding]:
    """One finding for each probe that gave nothing, and one for what no probe accounts for.

    A probe that failed is an error even if the baseline holds none of its figures.
    """
    by_probe: dict[str, list[str]] = defaultdict(list, {probe: [] for probe in result.unavailable})
    for name, severity in lost.items():
        if severity != "ignore":
            by_probe[result.unmeasured.get(name, "")].append(name)
    for probe, names in by_probe.items():
        fails = any(lost[name] == "fail" for name in names)
        reason, advice = result.unavailable.get(probe, ""), ""
        if fails or not probe:
            message = f"the baseline holds {_listed(names)}, which this run did not measure"
            message += f": {reason}" if reason else " by the same method"
            advice = _LOST if fails and not probe else ""
        else:
            message = f"the {probe} probe is unavailable, so its figures are not judged: {reason}"
        if probe and (fails or _is_required(probe, result, settings)):
            fails, advice = True, _FAILED
        status: Status = "error" if fails else "note"
        yield Finding(result.name, result.target, PROBE, status, message, probe, advice=advice)


def _is_required(probe: str, result: Result, settings: Settings) -> bool:
    """Whether a probe was asked for, and the policy lets one of its figures fail."""
    if probe in result.skipped or (settings.severity(PROBE) or "fail") != "fail":
        return False
    if probe == SEARCH:
        return (settings.severity(Phase.id) or "fail") == "fail"
    own = [name for name, each in result.unmeasured.items() if each == probe and name in RULE_OF]
    return any((settings.severity(name, RULE_OF[name].id) or "fail") == "fail" for name in own)


def older_methods(result: Result, changes: Sequence[Change]) -> Iterator[Finding]:
    if changes:
        labels = _listed(dict.fromkeys(each.figure.label for each in changes))
        why = "an older torchgate measured in another way"
        if PRICES in result.methods and all(each.figure.unit == "seconds" for each in changes):
            why = "was estimated with other prices, of an older torchgate or another policy"
        yield Finding(
            result.name,
            result.target,
            "method",
            "inconclusive",
            f"the baseline differs in {labels}, which {why}",
            advice="Run `torchgate update` on unchanged code, or compare with a commit, as with "
            "`--against main`.",
            effects=tuple(map(effect_of, changes)),
        )


def renamed(sides: BeforeAfter) -> Iterator[Finding]:
    """Counters that the two sides spell differently."""
    before, after = ({*each.counters, *each.fallback_ops} for each in (sides.old, sides.new))
    pairs = []
    for root in sorted({canonical(name, sides.renames) for name in before ^ after}):
        was, now = (
            " + ".join(sorted(name for name in names if canonical(name, sides.renames) == root))
            for names in (before, after)
        )
        if was and now:
            pairs.append(f"{was} is now {now}")
    if pairs:
        message = f"renamed counters: {', '.join(pairs)}"
        yield Finding(sides.result.name, sides.result.target, "rename", "note", message)


def _listed(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last
