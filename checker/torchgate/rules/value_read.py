"""A step reads a value that was not computed: with `shapes_only`, or on a virtual chip."""

from __future__ import annotations

from collections.abc import Iterator

from torchgate.model.report import Finding
from torchgate.model.targets import is_virtual_tpu
from torchgate.rules.figure import Figure
from torchgate.rules.notes import Noted
from torchgate.rules.rule import Case, Judgement


class ValueRead(Noted):
    id = "value-read"
    advice = "If the value decides a branch, a loop or a shape, a real run may take another path."

    def judge(self, case: Case) -> Iterator[Judgement]:
        yield from super().judge(case)
        result = case.result
        is_tpu = is_virtual_tpu(result.target)
        reads = any(result.steady.counts.get("host_syncs", ()))
        if reads and (result.shapes_only or is_tpu) and case.settings.severity(self.id) != "ignore":
            how = "made up on a virtual TPU" if is_tpu else "all 0 under shapes_only"
            message = f"the step reads values, which are {how}"
            finding = Finding(
                result.name, result.target, self.id, "note", message, advice=self.advice
            )
            yield Judgement(finding, Figure("host_syncs", "reads"))
