"""A report, a profile or a sweep as one self-contained page."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import jinja2

from torchgate.model import units
from torchgate.model.baseline import Baseline, Key
from torchgate.model.fields import Number
from torchgate.model.profile import Profile, Ranking
from torchgate.model.report import Comparison, Report
from torchgate.model.snapshot import Result
from torchgate.model.summary import summarise
from torchgate.model.sweep import Sweep
from torchgate.report import charts, estimates, profile, sweep, timeline
from torchgate.report.outline import headline, invitation, sections
from torchgate.rules import FIGURES

Excerpts = Mapping[tuple[str, int], Sequence[tuple[int, str]]]
MAX_CHARTS = 4


@dataclass(frozen=True)
class Exhibit:
    """A workload to draw. `history` is its baseline at each commit, oldest first."""

    result: Result
    history: Sequence[tuple[str, Baseline]]
    # What it was compared with.
    before: Baseline | None = None


def render(report: Report, exhibits: Sequence[Exhibit], excerpts: Excerpts) -> str:
    timings = {(row.target, row.workload): row.timing for row in report.workloads}
    return _template("report.html").render(
        report=report,
        headline=headline(report),
        sections=sections(report),
        excerpts=excerpts,
        metrics=FIGURES,
        estimates=list(estimates.rows(report)),
        exhibits=[(each, list(_charts(each, timings.get(each.result.key)))) for each in exhibits],
    )


def render_profile(found: Profile, measured: Mapping[Key, Baseline], excerpts: Excerpts) -> str:
    return _template("profile.html").render(
        profile=found,
        headline=profile.headline(found),
        excerpts=excerpts,
        findings=profile.in_order(found),
        folded_heading=profile.folded_heading,
        lead=profile.lead,
        periodic=profile.periodic,
        timelines={key: timeline.chart({"": own}) for key, own in measured.items() if own.timeline},
        summary=profile.summary,
        share=profile.share,
        memory_chart=charts.memory,
        module_chart=_modules,
    )


def render_sweep(found: Sweep) -> str:
    return _template("sweep.html").render(
        headline=sweep.headline(found),
        footer=sweep.footer(found),
        table=sweep.table(found),
        plots=sweep.plots(found),
    )


def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("torchgate.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(invitation=invitation, units=units, delta_chart=charts.deltas)
    return environment.get_template(name)


def _modules(ranking: Ranking) -> str:
    def words(amount: Number) -> str:
        return f"{units.amount(amount, ranking.unit)}, {profile.share(amount, ranking)}"

    rows = [(each.module, each.amount, words(each.amount)) for each in ranking.modules]
    return charts.bars("by module", rows)


def _charts(exhibit: Exhibit, timing: Comparison | None) -> Iterator[tuple[str, str]]:
    result = exhibit.result
    if (now := summarise(result)).timeline:
        before = {"before": exhibit.before} if exhibit.before and exhibit.before.timeline else {}
        label = "after" if before else ""
        yield "estimated timeline and memory over one step", timeline.chart({**before, label: now})
    moving = [m for m in FIGURES.values() if any(result.steady.counts.get(m.name, ()))]
    for metric in moving[:MAX_CHARTS]:
        series = result.warmup.counts.get(metric.name, ()), result.steady.counts[metric.name]
        yield (
            f"{metric.label} in each step",
            charts.steps(metric.label, metric.unit, *series, result.steady.span),
        )
    if result.base and (pairs := result.base.pairs):
        sides = {
            name: [t for pair in pairs for t in getattr(pair, name)] for name in ("base", "head")
        }
        yield "base and head timing distributions", charts.distributions(sides, None)
    elif result.timing:
        head = [sample for each in result.timing.rounds for sample in each.samples]
        stored = timing.base_median if timing else None
        yield "timing distribution", charts.distributions({"head": head}, stored)
    for label, unit, points in list(_trends(exhibit))[:MAX_CHARTS]:
        yield f"trend of {label}", charts.trend(label, unit, points)


def _trends(exhibit: Exhibit) -> Iterator[tuple[str, units.Unit, list[tuple[str, Number]]]]:
    """Only the figures that changed at some commit."""
    machine = exhibit.result.environment.machine
    series: dict[tuple[str, units.Unit], list[tuple[str, Number]]] = {
        ("stored time", "seconds"): [
            (commit, entry.median)
            for commit, baseline in exhibit.history
            for entry in [e for e in baseline.timing if e.build.machine == machine][-1:]
        ]
    }
    for metric in FIGURES.values():
        series[metric.label, metric.unit] = [
            (commit, figures[metric.name])
            for commit, baseline in exhibit.history
            if metric.name in (figures := baseline.counters | baseline.cost)
        ]
    for (label, unit), points in series.items():
        if len({value for _, value in points}) > 1:
            yield label, unit, points
