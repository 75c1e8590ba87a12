"""One of the policy's `expect` entries does not hold."""

from __future__ import annotations

from collections.abc import Iterator

from torchgate.model.counts import OP_COUNTERS
from torchgate.model.names import spellings
from torchgate.model.report import Excuse, Finding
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
        counters = raw_counters(result)
        base = raw_counters(case.base) if case.base and case.base_can_excuse else None
        if case.base and OP_COUNTERS in case.base.unmeasured:
            base = None
        for expectation in case.settings.expect:
            # An eager device has no op counters: a pattern with a namespace says nothing about it.
            if "::" in expectation.pattern and not has_op_counters(result.target):
                continue
            on_base = expectation.breaches(base, case.renames) if base else []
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
