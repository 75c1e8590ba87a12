"""A step reads a value on the virtual TPU, where every value is zero."""

from __future__ import annotations

from collections.abc import Iterator

from torchgate.model.report import Finding
from torchgate.model.targets import is_virtual
from torchgate.rules.figure import Figure
from torchgate.rules.rule import Case, ResultRule, Ruling


class ValueRead(ResultRule):
    id = "value-read"
    advice = "If the value decides a branch, a loop or a shape, a real chip may take another path."
    warns_in_update = True

    def judge(self, case: Case) -> Iterator[Ruling]:
        result = case.result
        reads = is_virtual(result.target) and any(result.steady.counts.get("host_syncs", ()))
        if reads and case.settings.severity(self.id) != "ignore":
            message = "the step reads values, which are all 0 on the virtual TPU"
            finding = Finding(
                result.name, result.target, self.id, "note", message, advice=self.advice
            )
            yield Ruling(finding, Figure("host_syncs", "reads"))
