"""The step is slower beyond doubt."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from torchgate.model import units
from torchgate.model.baseline import Baseline
from torchgate.model.report import Finding, Row
from torchgate.model.summary import build_of, stored_timing
from torchgate.rules import builds, times
from torchgate.rules.rule import Case, Judgement, ResultRule


class Timing(ResultRule):
    id = "timing"
    advice = (
        "Profile the step on both sides. On cpu, instructions=True names the functions that grew."
    )

    def settings(self) -> dict[str, units.Unit]:
        return {self.id: "seconds", "stored_timing": "seconds"}

    def judge(self, case: Case) -> Iterable[Judgement]:
        result = case.result
        if times.severity(result, case.settings) == "ignore":
            return ()
        paired, stored = _outcomes(case, case.baseline)
        found = self._finding(case, stored)
        if paired:
            from_base = case.base_can_excuse and not times.adds_time(paired, stored)
            return map(
                _judgement, builds.choose_findings(self._finding(case, paired), found, from_base)
            )
        if result.timing and case.baseline and not stored:
            found = builds.not_comparable(result, self.id)
        elif not result.timing and case.baseline and case.baseline.timing:
            message = "the baseline holds a timing, but this run did not time the step"
            advice = "If it is not meant to be timed again, delete `timing` from the baseline."
            found = Finding(
                result.name, result.target, self.id, "note", message, self.id, advice=advice
            )
        return [_judgement(found)] if found else ()

    def update(self, case: Case, new: Baseline, always: bool) -> Baseline:
        result = case.result
        gated = times.severity(result, case.settings) == "fail"
        paired, stored = _outcomes(case, new)
        confirmed = gated and stored is not None and stored.state in ("slower", "faster")
        if gated and paired and paired.state == "slower":
            new, confirmed = builds.accept(new, result, self.id, paired.comparison.ratio), True
        if result.timing and (always or confirmed or stored is None):
            entry = stored_timing(result.timing, build_of(result))
            new = replace(new, timing=builds.with_entry(new.timing, entry))
        return new

    def show(self, case: Case, row: Row) -> Row:
        sides = case.result, case.baseline, case.settings
        outcome = times.paired(*sides) or times.stored(*sides)
        return replace(row, timing=outcome.comparison) if outcome else row

    def _finding(self, case: Case, outcome: times.Outcome | None) -> Finding | None:
        result = case.result
        gated = times.severity(result, case.settings) == "fail"
        if outcome is None or outcome.state == "same" or (outcome.state == "unclear" and not gated):
            return None
        timing = outcome.comparison
        word = {"faster": "faster", "unclear": "timing is inconclusive"}.get(
            outcome.state, "slower"
        )
        sides = f"{units.spread(timing.base_median, timing.base_iqr)} → "
        sides += units.spread(timing.head_median, timing.head_iqr)
        method = "Compared with the stored timing for this machine class."
        if result.base and timing.method == "paired":
            pairs = units.plural(timing.pairs, "process pair")
            method = f"Measured against {result.base.label} in {pairs}."
        found = Finding(
            result.name,
            result.target,
            self.id,
            times.STATUSES.get(outcome.state, "note") if gated else "note",
            f"{word}, {sides}, {units.ratio(timing)}",
            self.id,
            timing.base_median,
            timing.head_median,
            locations=(replace(result.at, note="observed at"),)
            if result.at and word == "slower"
            else (),
            details=tuple(filter(None, (method, outcome.reason))),
            timing=timing,
            excuse="accepted" if outcome.state == "accepted" else "",
        )
        if not gated:
            return replace(found, details=(*found.details, "Timing is not gated on this workload."))
        return replace(found, advice=self.advice) if outcome.state == "slower" else found


def _judgement(finding: Finding) -> Judgement:
    return Judgement(finding, with_rises=finding.status == "regression")


def _outcomes(
    case: Case, baseline: Baseline | None
) -> tuple[times.Outcome | None, times.Outcome | None]:
    sides = case.result, baseline, case.settings
    return times.paired(*sides), times.stored(*sides)
