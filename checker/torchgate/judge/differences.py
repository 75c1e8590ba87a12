"""Says in words how a baseline or a policy was changed."""

from __future__ import annotations

from torchgate.estimate import waiting
from torchgate.model.baseline import Baseline, Build
from torchgate.model.phases import costs
from torchgate.model.report import Finding
from torchgate.model.sizes import INPUT_TIME, SAMPLES
from torchgate.model.snapshot import Location
from torchgate.model.summary import family
from torchgate.model.units import amount, duration, plural
from torchgate.rules import FIGURES

MAX_LINES = 12


def describe(old: Baseline, new: Baseline) -> list[str]:
    before, after = _judged(old), _judged(new)
    lines = [
        f"{name} {before.get(name, _absent(name))} → {after.get(name, _absent(name))}"
        for name in {**before, **after}
        if before.get(name) != after.get(name)
    ]
    lines += [
        f"accepts {a.metric} ×{a.ratio:g}".removesuffix(" ×1")
        for a in new.accepted
        if a not in old.accepted
    ]
    raw = {n for n in (*old.counters, *new.counters) if old.counters.get(n) != new.counters.get(n)}
    if moved := raw - FIGURES.keys():
        lines.append(plural(len(moved), "op counter"))
    return lines or ["no judged figure"]


def _absent(name: str) -> str:
    if name.startswith("method of "):
        return "1"
    is_part = family(name) != name and " " not in name.partition(".")[0]
    return "0" if "::" in name or is_part else "none"


def _judged(baseline: Baseline) -> dict[str, str]:
    """Everything in a baseline that can change a verdict, as it is shown."""
    shown = {"steps": str(baseline.steps)}
    shown |= {op: amount(count) for op, count in baseline.fallback_ops.items()}
    for name, value in (baseline.counters | baseline.cost).items():
        if family(name) in FIGURES and not name.startswith("step_time."):
            shown[name] = amount(value, FIGURES[family(name)].unit)
    shown |= {f"method of {name}": str(n) for name, n in baseline.methods.items()}
    if baseline.phases:
        shown["phases"] = str(len(baseline.phases.found))
        for phase in baseline.phases.found:
            said = f"every {amount(phase.period)} steps ({costs(phase.cost)})"
            shown[f"phase {phase.code} in {phase.at}"] = said
        for stage in baseline.phases.stages:
            shown[f"stage from step {amount(stage.start)}"] = costs(stage.cost)
    if baseline.input:
        seconds = waiting.input_time(baseline.input)
        shown[INPUT_TIME] = duration(seconds) if seconds else "0"
    shown |= {SAMPLES: amount(baseline.cost[SAMPLES])} if SAMPLES in baseline.cost else {}
    for rank, counts in baseline.ranks.items():
        shown |= {
            f"{name} on rank {rank}": amount(n) for name, n in counts.items() if name in shown
        }
    for timing in baseline.timing:
        low = f", low {timing.low:.1%}" if timing.low else ""
        low += f", reference {duration(timing.reference)}" if timing.reference else ""
        shown[f"timing on {_named(timing.build)}"] = duration(timing.median) + low
    for counted in baseline.instructions:
        shown[f"instructions on {_named(counted.build)}"] = amount(counted.total)
    return shown | baseline.packages


def _named(build: Build) -> str:
    return f"{build.machine} with Python {build.python} and torch {build.torch}"


def baseline_edit(file: str, old: Baseline | None, new: Baseline | None) -> Finding:
    either = new or old
    assert either
    verb = "changes" if old and new else "adds" if new else "removes"
    details = describe(old, new) if old and new else []
    return _edit(either.workload, either.target, f"{verb} {file}", file if new else "", details)


def file_edit(file: str, changed_lines: list[str]) -> Finding:
    return _edit("", "", f"changes {file}", file, changed_lines)


def _edit(workload: str, target: str, message: str, file: str, details: list[str]) -> Finding:
    if len(details) > MAX_LINES:
        details = [*details[:MAX_LINES], f"and {len(details) - MAX_LINES} more"]
    places = (Location(file, 1),) if file else ()
    return Finding(
        workload, target, "edit", "note", message, locations=places, details=tuple(details)
    )
