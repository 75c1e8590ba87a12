"""A slower step is an effect of the count that regressed, and not a second regression."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from torchgate.model.report import Effect, Finding
from torchgate.rules import FIGURE_RULES
from torchgate.rules.instructions import Instructions
from torchgate.rules.phase import Period, Phase
from torchgate.rules.stage import Stage
from torchgate.rules.timing import Timing
from torchgate.rules.warmup import Warmup

# The warm-up is not timed, and a median leaves phases out, so neither can explain a time.
_CAUSES = {rule.id for rule in FIGURE_RULES} - {Warmup.id, Phase.id, Period.id, Stage.id}


def fold_times(findings: Sequence[Finding]) -> list[Finding]:
    """`findings` are one workload's. The first cause takes over their times and instructions."""
    failing = [each for each in findings if each.status == "regression"]
    times = [each for each in failing if each.rule in (Timing.id, Instructions.id)]
    cause = next((each for each in failing if each.rule in _CAUSES), None)
    if cause is None or not times:
        return list(findings)
    effects = (Effect(e.metric, e.baseline or 0, e.current or 0, e.message) for e in times)
    whole = replace(
        cause,
        effects=(*cause.effects, *effects),
        timing=next(filter(None, (each.timing for each in times)), None),
        deltas=next(filter(None, (each.deltas for each in times)), ()),
    )
    return [whole if each is cause else each for each in findings if each not in times]
