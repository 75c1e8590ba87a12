"""Reduces a result to what a baseline stores."""

from __future__ import annotations

import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from torchgate.model.baseline import (
    Baseline,
    Build,
    StoredInstructions,
    StoredPhase,
    StoredPhases,
    StoredSite,
    StoredStage,
    StoredTiming,
)
from torchgate.model.counts import FROM_METRICS
from torchgate.model.fields import Number
from torchgate.model.names import canonical, fold
from torchgate.model.outline import outline
from torchgate.model.samples import LOW, quantile
from torchgate.model.sizes import INPUT_TIME
from torchgate.model.snapshot import Clue, Location, Phase, Phases, Result, Site
from torchgate.model.timings import Instructions, Timing
from torchgate.model.units import rounded

# Tensors and buffers are freed on other threads, at no fixed step.
_VOLATILE = ("Destroy", "Release")
_COUNTED = {count: source for count, (source, part) in FROM_METRICS.items() if part == 0}
MAX_FUNCTIONS = 300
# The op of a stored site that is a library's line, and the figures that such a site keeps.
LIBRARY = "library"
LIBRARY_FIGURES = ("host_syncs", "transfers_to_device", "collectives", "unfused_attention")
# Of each of these costs, it keeps the share of so many lines.
LIBRARY_COSTS = ("step_time", "flops", "ops", "bytes_moved", "peak_memory")
MAX_LIBRARY_LINES = 12


def build_of(result: Result) -> Build:
    environment = result.environment
    return Build(environment.machine, environment.python, environment.torch)


def raw_counters(result: Result) -> dict[str, Number]:
    """Every counter's rise over the steady steps, and every metric's number of samples."""
    steady = result.steady
    series = {name: metric.samples for name, metric in steady.metrics.items()}
    return _sums(series | steady.counters | steady.counts | steady.fallback_ops)


def summarise(result: Result) -> Baseline:
    """Everything that repeats exactly: all but timing and instructions."""
    steady = result.steady
    counters = {
        name: total
        for name, total in raw_counters(result).items()
        if name not in steady.fallback_ops
        and not name.startswith(_VOLATILE)
        and (name not in steady.metrics or canonical(name) in _COUNTED.values())
    }
    if "compiles" in result.warmup.counts:
        counters["warmup_compiles"] = sum(result.warmup.counts["compiles"])
    sites = (*result.sites, *map(clue_site, located_clues(result)))
    return Baseline(
        workload=result.name,
        target=result.target,
        source=result.at.file if result.at else "",
        origin=result.origin,
        device=result.environment.device,
        devices=result.environment.devices,
        packages=result.environment.packages,
        steps=steady.steps,
        counters=counters | result.totals,
        fallback_ops=_sums(steady.fallback_ops),
        cost={name: n for name, n in result.cost.items() if name != INPUT_TIME},
        methods=result.methods,
        ops=result.ops,
        code=result.code,
        graphs=result.graphs,
        timeline=outline(result),
        sites=(*map(stored_site, sites), *library_sites(result.sites)),
        phases=stored_phases(result.phases) if result.phases else None,
    )


def figures_of(summary: Baseline, renames: Mapping[str, str]) -> dict[str, Number]:
    """Counters under their canonical names, and costs."""
    figures = fold(summary.counters, renames) | summary.cost
    for count, source in _COUNTED.items():
        if source in figures:
            figures.setdefault(count, figures[source])
    return figures


def family(name: str) -> str:
    """`flops.bf16` is a part of `flops`, and is measured, kept and lost with it."""
    return name.partition(".")[0]


def summarise_ranks(ranks: Sequence[Result]) -> Baseline:
    """The worst of each figure, and for each rank the figures in which it does better."""
    each = [summarise(result) for result in ranks]
    if len(each) == 1:
        return each[0]
    counters = _worst(own.counters for own in each)
    fallback_ops = _worst(own.fallback_ops for own in each)
    cost = _worst(own.cost for own in each)
    lower = {}
    for result, own in zip(ranks, each, strict=True):
        counts = own.counters | own.fallback_ops | own.cost
        lower[result.rank] = {
            name: counts.get(name, 0)
            for name, worst in (counters | fallback_ops | cost).items()
            if counts.get(name, 0) != worst
        }
    sites = {(site.place, site.code, site.op): site for own in each for site in own.sites}
    return replace(
        each[0],
        counters=counters,
        fallback_ops=fallback_ops,
        cost=cost,
        ranks={rank: counts for rank, counts in lower.items() if counts},
        sites=tuple(sites.values()),
    )


def for_rank(baseline: Baseline, rank: int) -> Baseline:
    own = baseline.ranks.get(rank, {})
    return replace(
        baseline,
        counters={name: own.get(name, value) for name, value in baseline.counters.items()},
        fallback_ops={name: own.get(name, value) for name, value in baseline.fallback_ops.items()},
        cost={name: own.get(name, value) for name, value in baseline.cost.items()},
    )


def slowest(ranks: Sequence[Result]) -> Result:
    return max(ranks, key=lambda result: result.timing.median if result.timing else 0)


def located_clues(result: Result) -> list[Clue]:
    return [clue for clue in result.clues if clue.locations]


def clue_site(clue: Clue) -> Site:
    return Site(clue.locations[0], clue.metric, _digest(re.sub(r"\d+", "", clue.text)), 0, {})


def stored_site(site: Site) -> StoredSite:
    place, code = _known_by(site.at)
    return StoredSite(place, site.op, code, site.shape, site.figures)


def stored_phases(phases: Phases) -> StoredPhases:
    found = tuple(map(stored_phase, phases.found))
    stages = tuple(StoredStage(each.start, each.cost) for each in phases.stages)
    searched = phases.steps, phases.untried, len(phases.unreached)
    return StoredPhases(found, *searched, stages, phases.length, phases.unseen)


def stored_phase(phase: Phase) -> StoredPhase:
    place, code = _known_by(phase.at)
    return StoredPhase(
        place, phase.period, phase.cost, code, phase.found_after, bool(phase.partial)
    )


def line_digest(at: Location) -> str:
    return _known_by(at)[1]


def _known_by(at: Location) -> tuple[str, str]:
    """A line's function, and a digest of its text."""
    return f"{at.file}:{at.function}", _digest(re.sub(r"\s+#\s.*|\s", "", at.source))


def library_sites(sites: Iterable[Site]) -> list[StoredSite]:
    """The libraries' lines that sync, fall back or cost most, to tell what an upgrade changes."""
    totals: dict[str, dict[Location, Number]] = defaultdict(lambda: defaultdict(int))
    for line in (line for site in sites for line in site.inside):
        for name, amount in line.figures.items():
            totals[name][line.at] += amount
    kept: dict[Location, dict[str, Number]] = defaultdict(dict)
    for name, lines in totals.items():
        is_count = name in LIBRARY_FIGURES or "::" in name
        most = None if is_count else MAX_LIBRARY_LINES * (family(name) in LIBRARY_COSTS)
        for at in sorted(lines, key=lambda each: -lines[each])[:most]:
            kept[at][name] = rounded(name, lines[at])
    return [stored_site(Site(at, LIBRARY, "", 0, figures)) for at, figures in kept.items()]


def floor_of(timing: Timing) -> tuple[float, float | None]:
    """The low quantiles of the step and of the reference loop, each in its best round."""
    low = min(quantile(each.samples, LOW) for each in timing.rounds)
    references = [quantile(each.reference, LOW) for each in timing.rounds if each.reference]
    return low, min(references, default=None)


def stored_timing(timing: Timing, build: Build) -> StoredTiming:
    low, reference = floor_of(timing)
    median = _rounded(timing.median, 3)
    waiting = min((quantile(each.waited, 0.5) for each in timing.rounds if each.waited), default=0)
    return StoredTiming(
        build,
        median,
        _rounded(timing.iqr, 2),
        _rounded(low / median, 3),
        reference and _rounded(reference, 3),
        round(waiting, 2),
    )


def stored_instructions(instructions: Instructions, build: Build) -> StoredInstructions:
    largest = sorted(instructions.functions.items(), key=lambda item: -item[1])[:MAX_FUNCTIONS]
    functions: dict[str, Number] = {name: round(n) for name, n in largest if round(n) > 0}
    return StoredInstructions(build, round(instructions.total), functions)


def _rounded(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


def _digest(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='replace')):08x}"[:6]


def _sums(series: Mapping[str, Sequence[Number]]) -> dict[str, Number]:
    return {name: sum(values) for name, values in series.items()}


def _worst(tables: Iterable[dict[str, Number]]) -> dict[str, Number]:
    worst: dict[str, Number] = {}
    for table in tables:
        worst |= {name: max(value, worst.get(name, value)) for name, value in table.items()}
    return worst
