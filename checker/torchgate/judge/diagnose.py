"""Tells one story for each cause: the figures that merely follow from it become its effects."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from torchgate.judge.changes import CUTTING_RULES, Change
from torchgate.judge.locate import Locator
from torchgate.judge.summary import summarise
from torchgate.model.metrics import ADVICE, KIB
from torchgate.model.names import fold
from torchgate.model.report import Effect, Finding
from torchgate.model.units import amount, plural

_SIZE = {"op-count", "graph-outputs", "graph-size", "memory", "warmup"}
_COST = {*_SIZE, "flops", "aliasing"}
_CUT = {*_COST, "execution", "collectives", "dynamo-input-sync"}
_TRAFFIC = {*_CUT, "recompile", "upload", "download"}
_DYNAMO = {*_TRAFFIC, "not-compiled", "host-sync"}
# cause: the rules that it can set off
_EXPLAINS = {
    "recompile-limit": {*_DYNAMO, "dynamo-recompile"},
    "dynamo-recompile": _DYNAMO,
    "graph-break": _DYNAMO,
    "not-compiled": _TRAFFIC,
    "fallback": {*_TRAFFIC, "host-sync"},
    "host-sync": _TRAFFIC,
    "recompile": {*_COST, "upload", "download"},
    "dynamo-input-sync": {*_CUT, "not-compiled"},
    "dtype": {*_COST, "upload", "download"},
    "upload": {*_SIZE, "upload"},
    "download": _SIZE,
    "execution": _CUT,
    "collectives": _SIZE,
    "flops": _SIZE,
    "aliasing": _SIZE,
    "op-count": _SIZE,
    "graph-outputs": _SIZE,
    "graph-size": _SIZE,
    "memory": _SIZE,
}
# An effect is a story of its own when other lines account for it, by at least this much.
_OWN_STORY = {"host_syncs": 0, "flops": 0, "bytes_to_device": 4 * KIB}
# The most that one fallback or sync adds to these counts.
_PER_CALL = {"host_syncs": 1, "executions": 1}
_HEADLINES = {
    "recompile_limit_hits": "Dynamo reaches its recompile limit",
    "compiled_ops": "code is no longer compiled: ops under torch.compile",
    "aliased_bytes": "a buffer is no longer reused: aliased input bytes",
    "largest_graph": "the largest graph has more ops",
}


@dataclass
class _Story:
    cause: Change
    effects: list[Change] = field(default_factory=list)


def diagnose(changes: list[Change], locator: Locator, excuse: str = "") -> list[Finding]:
    """With an `excuse`, what got worse is reported as notes."""
    stories: list[_Story] = []
    for change in (change for change in changes if change.worse):
        story = next((s for s in stories if _explains(s.cause, change, stories, locator)), None)
        if story:
            story.effects.append(change)
        else:
            stories.append(_Story(change))
    better = [
        change
        for change in changes
        if not change.worse
        and change.metric.rule != "warmup"
        and change.metric.severity != "ignore"
    ]
    failing = [story for story in stories if story.cause.metric.severity == "fail"]
    if failing:
        failing[0].effects += better
    elif better:
        stories.append(_Story(better[0], better[1:]))
    return [
        _finding(story, locator, excuse)
        for story in stories
        if story.cause.metric.severity != "ignore"
    ]


def _explains(cause: Change, change: Change, stories: list[_Story], locator: Locator) -> bool:
    rule, metric = cause.metric.rule, change.metric
    if metric.rule not in _EXPLAINS.get(rule, ()):
        return False
    # Allowing a fallback or a sync allows what it brings. No other note may hide a failure.
    hiding = cause.metric.severity != "fail" and metric.severity == "fail"
    if hiding and rule not in CUTTING_RULES:
        return False
    if metric.id == "compiles" and rule in CUTTING_RULES:
        lines = _lines(cause, locator)
        firsts = (clue.locations[0] for clue in locator.clues("compiles") if clue.locations)
        return all((at.file, at.line) in lines for at in firsts) or not lines
    increase = abs(change.current - change.baseline)
    # A sync changes how the step's work is cut into graphs, but adds no work to other lines.
    separable = rule in CUTTING_RULES and metric.scope == "step"
    minor = increase <= _OWN_STORY.get(metric.id, increase)
    if not (hiding or separable) and (minor or rule in ("upload", "dtype", "recompile")):
        return True
    if not locator.result.sites and rule in CUTTING_RULES and metric.id in _PER_CALL:
        calls = (s.cause for s in stories if s.cause.metric.rule in CUTTING_RULES)
        return increase <= _PER_CALL[metric.id] * sum(c.current - c.baseline for c in calls)
    causes = [cause] if separable else [story.cause for story in stories]
    lines = set().union(*(_lines(each, locator) for each in causes))
    own = sum(
        each.excess
        for each in locator.suspects(change)
        if not each.site.depth and (each.site.at.file, each.site.at.line) not in lines
    )
    return own <= (0 if metric.id in _PER_CALL else increase / 2)


def _lines(cause: Change, locator: Locator) -> set[tuple[str, int]]:
    places = [each.site.at for each in locator.suspects(cause)]
    places += [at for clue in locator.clues(cause.metric.id) for at in clue.locations]
    return {(at.file, at.line) for at in places}


def _finding(story: _Story, locator: Locator, excuse: str) -> Finding:
    cause, result = story.cause, locator.result
    metric = cause.metric
    status = "improvement"
    if cause.worse:
        status = "regression" if metric.severity == "fail" and not excuse else "note"
        if metric.severity != "fail" and metric.rule != "warmup":
            excuse = excuse or "policy"
    during = {"steps": f" in {plural(result.steady.steps, 'step')}", "step": " per step", "run": ""}
    return Finding(
        result.name,
        result.target,
        metric.rule,
        status,
        f"{_headline(cause, locator)}, {_movement(cause)}{during[metric.scope]}",
        metric.id,
        cause.baseline,
        cause.current,
        advice=ADVICE[metric.rule] if cause.worse else "",
        locations=locator.locations(cause) if cause.worse and metric.rule != "warmup" else (),
        details=_details(cause, locator) if cause.worse else (),
        effects=tuple(
            Effect(c.metric.id, c.baseline, c.current, f"{c.metric.label} {_movement(c)}")
            for c in story.effects
        ),
        excuse=excuse if cause.worse else "",
    )


def _movement(change: Change) -> str:
    return " → ".join(amount(n, change.metric.unit) for n in (change.baseline, change.current))


def _headline(change: Change, locator: Locator) -> str:
    metric = change.metric
    if metric.rule == "fallback":
        return f"{metric.id} falls back to the CPU{'' if change.worse else ' less often'}"
    if metric.rule in ("counter", "dynamo-input-sync"):
        return f"{metric.label} {'rose' if change.worse else 'fell'}"
    if not change.worse:
        fewer = "less" if metric.rule == "memory" else "fewer"
        return f"{fewer if change.current < change.baseline else 'more'} {metric.label}"
    steady = locator.result.steady
    if (
        metric.id == "compiles"
        and change.current >= steady.steps > 1
        and all(steady.counts.get("compiles", ()))
    ):
        return "recompiles on every step"
    return _HEADLINES.get(metric.id, f"more {metric.label}")


def _details(change: Change, locator: Locator) -> tuple[str, ...]:
    details = list(dict.fromkeys(clue.text for clue in locator.clues(change.metric.id)))[:3]
    if change.metric.rule in ("op-count", "graph-size", "flops", "memory"):
        before, after = fold(locator.baseline.counters), fold(summarise(locator.result).counters)
        rises = {name: after[name] - before.get(name, 0) for name in after if "::" in name}
        top = [name for name in sorted(rises, key=lambda n: (-rises[n], n))[:3] if rises[name] > 0]
        if top and locator.baseline.steps == locator.result.steady.steps:
            moves = (f"{name} {before.get(name, 0):,} → {after[name]:,}" for name in top)
            details.append(f"Op counters that rose most: {', '.join(moves)}.")
    if change.metric.id == "output_bytes" and locator.suspects(
        replace(change, figures=("gradient_bytes",))
    ):
        details.append(
            "Gradients outlive the step. zero_grad() after the optimizer's step frees them."
        )
    return tuple(details)
