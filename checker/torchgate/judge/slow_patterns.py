"""Turns what the rules find wrong with one result, by itself, into findings.

When a finding is made:

- recompile, dynamo-recompile, recompile-limit: In more than a quarter of the steps, so that one
  evaluation passes; or Dynamo gave up.
- fallback: Any that the policy does not allow.
- host-sync: In more than half of the steps, so that occasional logging passes.
- graph-break, growth, debug-switch, slow-warning: Any.
- leak: Over 1 KiB a step, on an eager device.
- dtype: Over 10% of the FLOPs are in 64 bits, or in 32 beside narrower ones.
- attention: It is not fused, on an eager device, unless only `cpu` lacks the kernel.
- step-time: Full float32 precision, misaligned matmuls or channels-first convolutions take over 1%
  of the step.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from torchgate.judge.locate import Locator, library_lines, share_of
from torchgate.model.baseline import Baseline
from torchgate.model.policy import Settings
from torchgate.model.report import Finding
from torchgate.model.snapshot import Location, Result
from torchgate.model.targets import is_virtual
from torchgate.model.units import amount
from torchgate.rules import WORST_FIRST
from torchgate.rules.figure import Figure, SlowPattern
from torchgate.rules.weights import STEP_TIME, is_too_small, saving

MAX_LINES = 8
MAX_CLUES = 3


def findings(result: Result, settings: Settings) -> Iterator[Finding]:
    locator = Locator(result, Baseline(result.name, result.target))
    for rule in WORST_FIRST:
        for pattern in sorted(rule.slow_patterns(result, settings), key=lambda each: -each.amount):
            name = pattern.figure.name
            if settings.severity(name, rule.id) == "ignore":
                continue
            seconds = saving(name, pattern.amount, result) if is_virtual(result.target) else None
            step = result.cost.get(STEP_TIME, 0)
            is_cheap = seconds is not None and is_too_small(name, seconds, step, settings)
            yield Finding(
                result.name,
                result.target,
                rule.id,
                "note" if is_cheap and not settings.mentions(name, rule.id) else "regression",
                pattern.message,
                name,
                current=pattern.amount,
                advice=pattern.figure.advice or rule.advice_for(result),
                locations=_locations(pattern, locator),
                details=tuple(dict.fromkeys(c.text for c in locator.clues(name)))[:MAX_CLUES],
                seconds=seconds,
            )


def _locations(pattern: SlowPattern, locator: Locator) -> tuple[Location, ...]:
    """Each of the user's lines is followed by the library's line under it."""
    places = list(pattern.first)
    for clue in locator.clues(pattern.figure.name):
        ahead = [at for n, at in enumerate(clue.locations) if at.library or not n]
        places += [*ahead, *[at for at in clue.locations if at not in ahead][:2]]
    if not locator.clues(pattern.figure.name) or not places:
        places += _lines_with_share(pattern.figure, locator)
    first: dict[tuple[str, int], Location] = {}
    for at in places or filter(None, [locator.result.at]):
        first.setdefault((at.file, at.line), at)
    return tuple(first.values())[: 2 * MAX_LINES]


def _lines_with_share(figure: Figure, locator: Locator) -> Iterator[Location]:
    sites = (site for site in locator.result.sites if not site.depth)
    shares = [(share_of(s.own or s.figures, figure.sites or (figure.name,)), s) for s in sites]
    lines_with_share = sorted((each for each in shares if each[0]), key=lambda each: -each[0])
    for share, site in lines_with_share[:MAX_LINES]:
        yield replace(
            site.at, note=f"{amount(share, figure.unit)} at" if lines_with_share[1:] else ""
        )
        for at, own in list(library_lines(site, figure).items())[:MAX_LINES]:
            yield replace(at, note=f"{amount(own, figure.unit)} {at.note}")
        yield from filter(None, [site.related.get(figure.related)])
