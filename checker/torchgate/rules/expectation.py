"""One of the policy's `expect` entries does not hold."""

from __future__ import annotations

from collections.abc import Iterator

from torchgate.model import expectation as model
from torchgate.model.counts import OP_COUNTERS
from torchgate.model.fields import Number
from torchgate.model.names import spellings
from torchgate.model.report import Excuse, Finding
from torchgate.model.snapshot import Result
from torchgate.model.summary import raw_counters
from torchgate.model.targets import has_op_counters
from torchgate.rules.figure import Figure
from torchgate.rules.rule import (
    Case,
    Judgement,
    ResultRule,
)


class Expectation(ResultRule):
    id = "expectation"
    advice = "Change the code to meet the expectation, or change the expectation in the policy."
    acceptable = False
    by_rank = True

    def judge(self, case: Case) -> Iterator[Judgement]:
        result = case.result
        severity = case.settings.severity(self.id) or "fail"
        if severity == "ignore" or not case.settings.expect or OP_COUNTERS in result.unmeasured:
            return
        base = case.base if case.base and case.base_can_excuse else None
        base = None if base and OP_COUNTERS in base.unmeasured else base
        for expectation in case.settings.expect:
            if (counters := _counters(result, expectation)) is None:
                continue
            earlier = _counters(base, expectation) if base else None
            on_base = [] if earlier is None else expectation.breaches(earlier, case.renames)
            for breach in expectation.breaches(counters, case.renames):
                had = any(b.counter == breach.counter and b.value >= breach.value for b in on_base)
                excuse: Excuse = "base" if had else "policy" if severity == "note" else ""
                finding = Finding(
                    result.name,
                    result.target,
                    self.id,
                    "note" if excuse else "regression",
                    breach.message,
                    breach.counter,
                    expectation.at_most,
                    breach.value,
                    self.advice,
                    excuse=excuse,
                )
                known = tuple(spellings(breach.counter, case.renames))
                yield Judgement(finding, Figure(breach.counter, breach.counter, sites=known))


def _counters(result: Result, expectation: model.Expectation) -> dict[str, Number] | None:
    """None if it says nothing about this target. A GPU's ops and kernels can only be required."""
    if result.ran and expectation.at_most is None and not expectation.pattern.startswith("xla::"):
        names = (*result.ran, *(each.rpartition("::")[2] for each in result.ran))
        return dict[str, Number].fromkeys(names, 1) | raw_counters(result)
    is_of_ops = "::" in expectation.pattern
    return None if is_of_ops and not has_op_counters(result.target) else raw_counters(result)
