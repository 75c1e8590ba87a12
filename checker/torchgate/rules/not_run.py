"""The change edits lines that no workload executes, so the verdict says nothing about them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from torchgate.model.policy import Settings
from torchgate.model.report import Finding
from torchgate.model.snapshot import Location
from torchgate.model.units import plural
from torchgate.rules.rule import ResultRule

MAX_LINES = 1000


class NotRun(ResultRule):
    id = "not-run"
    advice = (
        "Their cost was not measured. Add a workload that reaches them, such as one on a virtual "
        "chip for code that needs a GPU or a TPU."
    )
    acceptable = False

    def of_change(self, edited: Mapping[Location, bool], settings: Settings) -> Iterator[Finding]:
        lines = sorted((at for at in edited if not edited[at]), key=lambda at: (at.file, at.line))
        if lines and (severity := settings.severity(self.id)) != "ignore":
            yield Finding(
                "",
                "",
                self.id,
                "regression" if severity == "fail" else "note",
                f"no workload ran {len(lines):,} of {plural(len(edited), 'edited line')}",
                advice=self.advice,
                locations=tuple(lines[:MAX_LINES]),
            )
