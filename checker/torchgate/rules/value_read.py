"""A step reads a value where none is computed: on the virtual TPU, or with `shapes_only`."""

from __future__ import annotations

from collections.abc import Iterator

from torchgate.model.report import Finding
from torchgate.model.targets import is_virtual
from torchgate.rules.figure import Figure
from torchgate.rules.rule import Case, ResultRule, Ruling


class ValueRead(ResultRule):
    id = "value-read"
    advice = "If the value decides a branch, a loop or a shape, a real run may take another path."
    warns_in_update = True

    def judge(self, case: Case) -> Iterator[Ruling]:
        result = case.result
        valueless = is_virtual(result.target) or result.shapes_only
        reads = valueless and any(result.steady.counts.get("host_syncs", ()))
        if reads and case.settings.severity(self.id) != "ignore":
            where = "under shapes_only" if result.shapes_only else "on the virtual TPU"
            message = f"the step reads values, which are all 0 {where}"
            finding = Finding(
                result.name, result.target, self.id, "note", message, advice=self.advice
            )
            yield Ruling(finding, Figure("host_syncs", "reads"))
