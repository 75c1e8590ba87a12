"""A profile for a terminal, and as Markdown."""

from __future__ import annotations

from collections.abc import Iterator

import click

from torchgate.model import units
from torchgate.model.fields import Number
from torchgate.model.profile import Breakdown, LineShare, Profile, Ranking
from torchgate.report import escape, text

# A terminal gets the top of each ranking. The page and the JSON have more.
MAX_ROWS = 5
MAX_SOURCE = 70
_MARKS = {"error": "✗", "regression": "✗"}


def headline(profile: Profile) -> str:
    count = sum(each.status == "regression" for each in profile.findings)
    found = f"{units.plural(count, 'thing')} to fix" if count else "nothing to fix"
    if not profile.complete:
        return "torchgate could not measure everything" + (f": {found}" if count else "")
    return f"torchgate found {found} in {units.plural(len(profile.workloads), 'workload')}"


def summary(each: Breakdown) -> str:
    parts = [units.plural(each.steps, "steady step")]
    if each.loop:
        parts[0] += f" of the loop at {each.loop.file}:{each.loop.line}"
    if each.seconds:
        parts.append(f"{units.duration(each.seconds)} a step")
    if each.kernels is not None:
        parts.append(f"{units.amount(each.kernels)} kernels a step")
    if each.device_memory is not None and each.capacity:
        used, capacity = (units.amount(n, "bytes") for n in (each.device_memory, each.capacity))
        parts.append(f"{used} of {capacity}")
    return ", ".join(parts)


def share(amount: Number, ranking: Ranking) -> str:
    return f"{amount / ranking.total:.0%}"


def render(profile: Profile) -> str:
    """Holds colour codes, which click drops unless it writes to a terminal."""
    blocks = []
    for finding in profile.findings:
        first, *rest = text.alone(finding, _MARKS.get(finding.status, "·"))
        colour = "red" if finding.status in _MARKS else None
        blocks.append("\n".join([click.style(first, fg=colour), *rest]))
    blocks += ("\n".join(map(text.inert, _breakdown(each))) for each in profile.workloads)
    return "\n\n".join([*blocks, click.style(headline(profile), bold=True)]) + "\n"


def markdown(profile: Profile) -> str:
    findings = (text.alone(each, _MARKS.get(each.status, "·")) for each in profile.findings)
    blocks = map(escape.block, (*findings, *map(_breakdown, profile.workloads)))
    return "\n\n".join([f"### {headline(profile)}", *blocks]) + "\n"


def _breakdown(each: Breakdown) -> Iterator[str]:
    yield f"{each.workload} ({each.target}): {summary(each)}"
    for ranking in each.costs:
        yield ""
        yield f"  {ranking.label}: {units.amount(ranking.total, ranking.unit)}, by line"
        for line in ranking.lines[:MAX_ROWS]:
            yield _row(line.amount, ranking, _place(line))
            yield from (_row(sub.amount, ranking, f"  {_place(sub)}") for sub in line.inside)
        if ranking.modules:
            yield "  and by module"
            yield from (_row(m.amount, ranking, m.module) for m in ranking.modules[:MAX_ROWS])


def _row(amount: Number, ranking: Ranking, name: str) -> str:
    return f"  {share(amount, ranking):>6}{units.amount(amount, ranking.unit):>10}  {name}"


def _place(line: LineShare) -> str:
    return f"{line.at.file}:{line.at.line}   {escape.clip(line.at.source, MAX_SOURCE)}"
