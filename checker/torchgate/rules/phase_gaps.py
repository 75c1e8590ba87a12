"""What the search for periodic work did not get to."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from torchgate.model.phases import when
from torchgate.model.report import Finding
from torchgate.model.summary import stored_phases
from torchgate.model.units import amount, plural
from torchgate.rules import phase_pairs
from torchgate.rules.rule import Case, Judgement, ResultRule
from torchgate.rules.stage import unseen_before


class NotReached(ResultRule):
    id = "not-reached"
    advice = (
        "Their cost was not measured. Give the workload the arguments that reach them, let it run "
        "for more steps, or raise phase_budget."
    )
    warns_in_update = True

    def judge(self, case: Case) -> Iterator[Judgement]:
        if case.settings.severity(self.id) != "ignore":
            yield from map(Judgement, self._findings(case))

    def _findings(self, case: Case) -> Iterator[Finding]:
        result, old = case.result, case.baseline.phases if case.baseline else None
        note = partial(Finding, result.name, result.target, self.id, "note")
        if case.baseline and old is None and result.phases and result.phases.found:
            advice = "Run `torchgate update` to gate it."
            yield note("the baseline holds no periodic work, so none is judged", advice=advice)
        if result.phases is None:
            return
        for phase in result.phases.found:
            if phase.partial:
                message = f"the phase {when(phase)} is counted only in part, since {phase.partial}"
                yield note(message, locations=(phase.at,))
        for pair in phase_pairs.pairs(old, stored_phases(result.phases)) if old else ():
            if pair.old and pair.may_be_missed:
                phase_at = f"every {amount(pair.old.period)} steps in {pair.old.at}"
                yield note(f"the search ended before the phase {phase_at}", advice=self.advice)
        if (untried := result.phases.untried) and not (old and 0 < old.untried <= untried):
            message = f"the search ended before any work that comes every {amount(untried)} steps"
            yield note(message, advice=self.advice)
        if (unseen := result.phases.unseen) and not (old and 0 < old.unseen <= unseen):
            message = f"the search ended before any stage from step {amount(unseen)} on"
            yield note(message, advice=self.advice)
        if since := unseen_before(old, result):
            for stage in [each for each in result.phases.stages if each.start >= since][:1]:
                start = amount(stage.start)
                message = f"the baseline's search ended before the stage from step {start} on"
                places = tuple(filter(None, [stage.condition]))
                yield note(message, advice=self.advice, locations=places)
        if len(places := result.phases.unreached) > (old.unreached if old else 0):
            branches = f"{len(places)} {'branches' if places[1:] else 'branch'} of the loop"
            message = f"no measurement reached {branches}, in {plural(result.phases.steps, 'step')}"
            yield note(message, advice=self.advice, locations=places)
