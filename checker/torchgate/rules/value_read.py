"""A step reads a value where none is computed: with `shapes_only`."""

from __future__ import annotations

from collections.abc import Iterator

from torchgate.model.report import Finding
from torchgate.rules.figure import Figure
from torchgate.rules.rule import Case, Judgement, ResultRule


class ValueRead(ResultRule):
    id = "value-read"
    advice = "If the value decides a branch, a loop or a shape, a real run may take another path."
    warns_in_update = True

    def judge(self, case: Case) -> Iterator[Judgement]:
        result = case.result
        reads = result.shapes_only and any(result.steady.counts.get("host_syncs", ()))
        if reads and case.settings.severity(self.id) != "ignore":
            message = "the step reads values, which are all 0 under shapes_only"
            finding = Finding(
                result.name, result.target, self.id, "note", message, advice=self.advice
            )
            yield Judgement(finding, Figure("host_syncs", "reads"))
