"""Notices a report that lost some of its names, which would read as zeros or as a clear."""

from __future__ import annotations

from collections.abc import Sequence

from torchgate.formats.importing.reports import Dump, in_short_report
from torchgate.model.errors import FileError


def check(file: object, dumps: Sequence[Dump]) -> None:
    if len(dumps) > 1 and (name := _cut_before(dumps)):
        problem = f"the last report is cut off at {name}; remove that report"
        raise FileError(file, problem, dumps[-1].line)
    for before, dump, after in zip(dumps, dumps[1:], dumps[2:], strict=False):
        if _goes_on(before, dump) and _goes_on(dump, after) and _goes_on(before, after):
            kept = set(after.names) - set(dump.names)
            if lost := [name for name in _expected(before, dump) if name in kept]:
                problem = f"this report lacks {lost[0]}, so lines were lost; remove that report"
                raise FileError(file, problem, dump.line)


def _cut_before(dumps: Sequence[Dump]) -> str:
    *earlier, before, last = dumps
    expected = _expected(before, last)
    missing = [name for name in expected if name not in last.names]
    final = last.names[-1]
    if not missing:
        # A number that lost its last digits, in totals that had been running.
        running = bool(earlier) and _goes_on(earlier[-1], before)
        lower = [name for name, n in last.counters.items() if n < before.counters.get(name, 0)]
        return final if running and lower == [final] and _goes_on(before, last, final) else ""
    tail = expected[expected.index(final) + 1 :] if final in expected else missing
    if not tail or tail[-1] != expected[-1]:
        return ""
    # After a clear a name can be gone for good reason, but not one that every report has had.
    always = bool(earlier) and all(tail[-1] in each.names for each in earlier)
    return tail[0] if always or "MarkStep" in tail or _goes_on(before, last) else ""


def _expected(before: Dump, dump: Dump) -> list[str]:
    short = all(map(in_short_report, dump.names))
    return [name for name in before.names if not short or in_short_report(name)]


def _goes_on(old: Dump, new: Dump, but: str = "") -> bool:
    """Whether the values that both have are running totals, with more syncs if they say so."""
    before, after = (
        each.counters | {name: samples for name, (samples, _) in each.metrics.items()}
        for each in (old, new)
    )
    rises = {name: after[name] - before[name] for name in after.keys() & before.keys() - {but}}
    timed = [name for name in rises if name in new.metrics and not rises[name]]
    return (
        min(rises.values(), default=-1) >= 0
        and rises.get("MarkStep", max(rises.values())) > 0
        and all(old.metrics.get(name) == new.metrics[name] for name in timed)
    )
