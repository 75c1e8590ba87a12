"""A profile for a terminal, and as Markdown."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import click

from torchgate.model import phases, units, unpriced
from torchgate.model.fields import Number
from torchgate.model.fixes import LEAST_SHARE
from torchgate.model.profile import Breakdown, LineShare, Profile, Ranking
from torchgate.model.report import Finding, Throughput
from torchgate.model.sizes import LEAST_INPUT, LEAST_START
from torchgate.report import escape, estimates, text
from torchgate.rules import FIGURE_RULES
from torchgate.rules.notes import MissingKernel

# A terminal gets the top of each ranking. The page and the JSON have more.
MAX_ROWS = 5
MAX_SOURCE = 70
MAX_TO_DO = 5
_WEIGHED = {each.id for each in FIGURE_RULES} - {"unpriced"}
_MARKS = {"error": "✗", "regression": "✗"}
_BASES = {
    "measured": "measured on this chip",
    "fitted": "fitted on others",
    "data_sheet": "from the data sheet",
    "declared": "declared",
}
_BOUNDS = {
    "host": "the host",
    "network": "the network",
    "bus": "the bus",
    "unmodelled": "kernels without a price",
}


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
    return ", ".join(parts)


def lead(each: Breakdown) -> list[str]:
    """What a step on a virtual chip takes. The first line is the heading."""
    lines, own = [], each.throughput or Throughput()
    if found := each.estimate:
        bounds = [(_BOUNDS.get(k, k), n / found.step_time) for k, n in found.bounds.items()]
        bound = f", bound by {bounds[0][0]}" if bounds else ""
        bound = f", and {units.duration(own.wait)} of waiting for the input" if own.wait else bound
        is_bound = found.unmodelled >= unpriced.MUCH
        rate = f"{'at most ' * is_bound}{estimates.rates(own)}, from " if own.samples else ""
        about = "a lower bound of" if is_bound else "an estimated"
        lines.append(f"{rate}{about} {units.duration(found.step_time)} a step{bound}")
        lines.append(", ".join(f"{name} {part:.0%}" for name, part in bounds if part >= 0.005))
        device, host = map(units.duration, (found.device_time, found.host_time))
        unknown = f", {units.share(found.unmodelled)} of it without a price" * bool(
            found.unmodelled
        )
        lines.append(f"the device works for {device}{unknown}, and the host for {host}")
        if found.range and not is_bound:
            least, most = map(units.duration, found.range)
            lines.append(f"by the published steps, the real one is likely {least} to {most}")
        if bases := [(k, n / found.device_time) for k, n in found.bases.items()]:
            shares = (f"{_BASES[k]} {part:.0%}" for k, part in bases if part >= 0.005)
            lines.append(f"its prices are {', '.join(shares)}")
        if found.utilisation is not None:
            lines.append(f"model FLOPs utilisation {found.utilisation:.0%}")
    if each.device_memory is not None and each.capacity:
        used, capacity = (units.amount(n, "bytes") for n in (each.device_memory, each.capacity))
        lines.append(f"memory {used} of {capacity}")
    lines += _whole_run(each, own) if each.estimate else ()
    return [*lines, *(f"tried in vain: {said}" for said in each.in_vain)]


def _whole_run(each: Breakdown, own: Throughput) -> Iterator[str]:
    if own.wait:
        yield f"the input does not keep up: each step waits {units.duration(own.wait)} for it"
    elif each.input_time is not None:
        needs = (
            units.duration(each.input_time)
            if each.input_time
            else f"under {units.duration(LEAST_INPUT, digits=1)}"
        )
        yield f"the input keeps up: it needs {needs} a step"
    if each.start_time is not None:
        seconds = f"at least {each.start_time:.0f}" if each.start_time else f"under {LEAST_START}"
        yield f"the start takes {seconds} s, with compiles"
    if own.run_time:
        yield f"the whole run takes an estimated {estimates.whole_run(own)}"


def periodic(each: Breakdown) -> list[str]:
    """Two lines for each phase, and one for their sum with the ordinary step."""
    lines = []
    for phase in each.phases:
        lines.append(f"{phases.when(phase)}   {escape.clip(phase.at.source, MAX_SOURCE)}")
        lines.append(f"    {'at least ' * bool(phase.partial)}{phases.costs(phase.cost)}")
    name = phases.main_figure(each.step)
    added = sum(phase.cost.get(name, 0) / phase.period for phase in each.phases)
    if added and (step := each.step.get(name)):
        average = phases.costs({name: step + added})
        lines.append(
            f"an average step: {average}, {units.share(added / (step + added))} of it in phases"
        )
    return lines


def in_order(profile: Profile) -> tuple[list[Finding], list[Finding]]:
    """The findings to show, each with its saving, and those to fold away."""
    steps = {(e.workload, e.target): e.estimate.step_time for e in profile.workloads if e.estimate}
    shown, folded, to_do = list[Finding](), list[Finding](), 0
    for each in profile.findings:
        step, seconds = steps.get((each.workload, each.target), 0), each.seconds or 0
        if seconds and step and not each.tried:
            part = f", {units.share(seconds / step)} of it" * (seconds <= step)
            saves = f"Fixing it saves an estimated {units.duration(seconds)} a step{part}."
            each = replace(each, details=(saves, *each.details))
        to_do += each.status == "regression"
        is_later = each.status == "regression" and to_do > MAX_TO_DO and not each.tried
        is_small = each.status == "note" and each.current is not None and each.rule in _WEIGHED
        (folded if is_later or (is_small and seconds < LEAST_SHARE * step) else shown).append(each)
    return shown, folded


def folded_heading(folded: Sequence[Finding]) -> str:
    later = sum(each.status == "regression" for each in folded)
    parts = (later, f"{later} more to fix"), (len(folded) - later, "what saves under 1%")
    return f"Folded away: {', and '.join(said for count, said in parts if count)}"


def _one_line(finding: Finding) -> str:
    place = "".join(f", at {at.file}:{at.line}" for at in finding.locations[:1])
    return f"    {finding.workload}: {finding.message}{place}"


def share(amount: Number, ranking: Ranking) -> str:
    return f"{amount / ranking.total:.0%}"


def render(profile: Profile) -> str:
    """Holds colour codes, which click drops unless it writes to a terminal."""
    blocks = ["\n".join(map(text.inert, lines)) for lines in _leads(profile)]
    shown, folded = in_order(profile)
    for finding in shown:
        first, *rest = text.alone(finding, _MARKS.get(finding.status, "·"))
        colour = "red" if finding.status in _MARKS else None
        blocks.append("\n".join([click.style(first, fg=colour), *rest]))
    if folded:
        lines = [
            f"{folded_heading(folded)}. The other formats have it all.",
            *map(_one_line, folded),
        ]
        blocks.append("\n".join(map(text.inert, lines[: 1 + 2 * MAX_TO_DO])))
    blocks += ("\n".join(map(text.inert, _breakdown(each))) for each in profile.workloads)
    return "\n\n".join([*blocks, click.style(headline(profile), bold=True)]) + "\n"


def markdown(profile: Profile) -> str:
    def blocks(findings: Sequence[Finding]) -> list[str]:
        return [escape.block(text.alone(each, _MARKS.get(each.status, "·"))) for each in findings]

    shown, folded = in_order(profile)
    parts = [f"### {headline(profile)}", *map(escape.block, _leads(profile)), *blocks(shown)]
    if folded:
        parts += (
            f"<details><summary>{folded_heading(folded)}</summary>",
            *blocks(folded),
            "</details>",
        )
    return "\n\n".join([*parts, *(escape.block(_breakdown(e)) for e in profile.workloads)]) + "\n"


def _leads(profile: Profile) -> Iterator[list[str]]:
    for each in profile.workloads:
        if lines := lead(each):
            own = (
                f
                for f in profile.findings
                if (f.workload, f.target) == (each.workload, each.target)
            )
            lines[1:1] = (f"but {f.message}" for f in own if f.rule == MissingKernel.id)
            yield [f"{each.workload} ({each.target}): {lines[0]}", *(f"    {n}" for n in lines[1:])]


def _breakdown(each: Breakdown) -> Iterator[str]:
    yield f"{each.workload} ({each.target}): {summary(each)}"
    if each.phases:
        yield from ("", "  periodic work", *(f"    {line}" for line in periodic(each)))
    if each.stages:
        yield from ("", "  later stages")
    for stage in each.stages:
        at = f", at {stage.condition.file}:{stage.condition.line}" if stage.condition else ""
        yield f"    from step {units.amount(stage.start)} on{at}: {phases.costs(stage.cost)}"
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
