"""Says which fixes are worth trying, and turns those that were tried into findings."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from torchgate.estimate import waiting
from torchgate.judge import slow_patterns
from torchgate.model.fixes import AT, LEAST_SHARE, WORKERS, Fix, Signs
from torchgate.model.policy import Settings
from torchgate.model.profile import Profile
from torchgate.model.report import Finding
from torchgate.model.snapshot import Location, Result
from torchgate.model.units import amount, duration, rounded, share
from torchgate.rules.input_times import side_of
from torchgate.rules.weights import STEP_TIME


@dataclass(frozen=True)
class Tried:
    fixes: tuple[Fix, ...]
    result: Result
    # Each has its edit as the note.
    lines: Mapping[str, tuple[Location, ...]]

    @property
    def problem(self) -> str:
        result = self.result
        if not all(each.name in self.lines for each in self.fixes) and not result.error:
            return "found nothing to change"
        if result.error or not (result.fit and result.cost.get(STEP_TIME)):
            return f"the job {result.error.message if result.error else 'has no estimate'}"
        return "the job does not fit" * (result.fit.needed > result.fit.capacity)

    def seconds(self, before: Result) -> float:
        """With any wait. The input is noisy, so its new time counts only if a fix changes it."""
        is_new = any(each.name == WORKERS for each in self.fixes)
        return total(self.result if is_new else replace(self.result, input=before.input))

    def helps(self, before: Result) -> bool:
        return not self.problem and self.seconds(before) < (1 - LEAST_SHARE) * total(before)


def total(result: Result) -> float:
    side = side_of(result)
    return side.total if side and side.waits else result.cost[STEP_TIME]


def signs(result: Result) -> Signs:
    lines = (at for each in slow_patterns.findings(result, Settings()) for at in each.locations)
    counts = {name: sum(own) / result.steady.steps for name, own in result.steady.counts.items()}
    return Signs(counts | result.cost, tuple(lines), total(result) > result.cost[STEP_TIME])


def enough_workers(result: Result) -> int:
    """With one to spare, and at most one for each of the host's cores."""
    if not (side := side_of(result)):
        return 0
    cores = int(side.cost.cores)
    return min((waiting.enough_workers(side.step, side.cost) or cores) + 1, cores)


def with_tried(found: Profile, before: Result, tried: Sequence[Tried]) -> Profile:
    """What helped comes first, and takes the place of the advice that it settles."""
    alone = [each for each in tried if not each.fixes[1:]]
    helped = sorted((e for e in alone if e.helps(before)), key=lambda e: e.seconds(before))
    best = min((each.seconds(before) for each in helped), default=total(before))
    together = (e for e in tried if e.fixes[1:] and e.seconds(before) < (1 - LEAST_SHARE) * best)
    own = [_finding(each, before) for each in (*helped, *together)]
    settled = {each.fixes[0].settles for each in alone if not each.problem} - {""}
    others = [
        each
        for each in found.findings
        if (each.target, each.workload) != before.key or each.metric not in settled
    ]
    in_vain = tuple(
        f"{each.fixes[0].label}: {each.problem or f'it saves under {LEAST_SHARE:.0%}'}"
        for each in alone
        if each not in helped
    )
    breakdowns = (
        replace(each, in_vain=in_vain) if (each.target, each.workload) == before.key else each
        for each in found.workloads
    )
    ahead = sum(bool(each.tried) or each.status == "error" for each in others)
    findings = *others[:ahead], *own, *others[ahead:]
    return replace(found, findings=findings, workloads=tuple(breakdowns))


def _finding(tried: Tried, before: Result) -> Finding:
    was, now, fixes = total(before), tried.seconds(before), tried.fixes
    *first, last = (each.label for each in fixes)
    names = f"{', '.join(first)} and {last} together" if first else last
    change = (
        f"{was / now:.1f} times as fast" if was > 2 * now else f"{share(1 - now / was)} shorter"
    )
    lines = [at for each in fixes for at in tried.lines[each.name]]
    return Finding(
        *(before.name, before.target, "step-time" if fixes[1:] else fixes[0].rule, "regression"),
        f"with {names}, the estimated step is {change}, {duration(was)} → {duration(now)}",
        *(STEP_TIME, None, was),
        advice=" ".join(dict.fromkeys(map(_edit, lines))),
        locations=tuple(dict.fromkeys(replace(at, note="") for at in lines if at.file)),
        details=tuple(_details(tried, before)),
        seconds=rounded(STEP_TIME, was - now),
        tried=", ".join(each.name for each in fixes),
    )


def _edit(at: Location) -> str:
    return at.note.replace(AT, f" at {at.file}:{at.line}" if at.file else "") + "."


def _details(tried: Tried, before: Result) -> Iterator[str]:
    was, now = (amount(e.cost.get("device_memory", 0), "bytes") for e in (before, tried.result))
    yield f"Memory stays at {now}." if was == now else f"Memory goes from {was} to {now}."
    if changing := [each.label for each in tried.fixes if each.changes_numerics]:
        yield f"The numerics change with {' and '.join(changing)}, so check the loss."
