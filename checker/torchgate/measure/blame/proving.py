"""Measures mixtures of the base and the head, and adds what they prove to each result.

- It tries the hunks at the finding's own lines first, and then halves. One trial serves all of a
  workload's regressions. One more shows that the regression is there with nothing undone.
- A mixture that does not run proves nothing, and nor does an input that stays inconclusive. Of two
  edits that are harmless apart, one is named.
- It works in a scratch worktree, where `--base-setup` runs before each trial.
"""

from __future__ import annotations

import linecache
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

from torchgate.judge import workload as judge
from torchgate.measure.base import ignored_data
from torchgate.measure.base.base_suite import BaseSuite
from torchgate.measure.base.building import trial_launcher
from torchgate.measure.blame.hunks import Change, Hunk
from torchgate.measure.blame.search import Hunks, OutOfTime, Search
from torchgate.measure.options import Options
from torchgate.measure.repo.git import Repository
from torchgate.measure.workers import passes
from torchgate.measure.workers.launcher import Launcher
from torchgate.measure.workers.progress import Progress
from torchgate.model.baseline import Baseline
from torchgate.model.errors import InputError
from torchgate.model.policy import Policy
from torchgate.model.proofs import Proof, ProofKind, ProvedHunk
from torchgate.model.report import Finding
from torchgate.model.snapshot import Location, Result
from torchgate.model.units import plural
from torchgate.model.workload import Workload
from torchgate.rules import FIGURE_RULES, input_times
from torchgate.rules.does_not_fit import DoesNotFit

# A timing takes too long to confirm for each mixture.
_PROVABLE = {DoesNotFit.id, input_times.RULE, "expectation", *(rule.id for rule in FIGURE_RULES)}
# By metric: False if it still fails, and None if that is inconclusive.
_Failing = dict[str, bool | None]


@dataclass
class Blame:
    head: Launcher
    options: Options
    repository: Repository
    commit: str
    # The baselines' folder. Trials are judged by the head's, so its edits are no hunks.
    ignored: Path
    policy: Policy
    scratch: str
    progress: Progress
    cleanup: ExitStack
    started: float = field(default_factory=time.monotonic)

    @cached_property
    def tree(self) -> Repository:
        folder = Path(tempfile.mkdtemp(dir=self.scratch)).resolve() / "mixture"
        return self.cleanup.enter_context(self.repository.worktree(self.commit, folder))

    @cached_property
    def change(self) -> Change:
        return Change(self.repository, self.commit, self.tree.top, self.tree.top.parent)

    @cached_property
    def hunks(self) -> list[Hunk]:
        top = self.repository.top
        return [h for h in self.change.hunks if not (top / h.path).is_relative_to(self.ignored)]

    def proofs(
        self, workload: Workload, result: Result, baseline: Baseline | None
    ) -> tuple[Proof, ...]:
        findings = self._regressions(result, baseline)
        if not (findings and result.base):
            return ()
        # By the hunks that are undone: what still fails. One trial serves every regression.
        failing: dict[Hunks, _Failing | None] = {}
        has_input = any(each.rule == input_times.RULE for each in findings)
        is_in_doubt = partial(
            input_times.wants_round,
            baseline=baseline,
            settings=self.policy.settings(result.name),
            store=False,
        )
        if result.base.result:
            undone = replace(result.base.result, base=result.base)
            failing[frozenset(range(len(self.hunks)))] = self._failing(undone, baseline)
        known = len(failing)

        def trial(undone: Hunks, metric: str) -> bool | None:
            if undone not in failing:
                count = plural(len(undone), "hunk") if undone else "nothing, to compare"
                self.progress.say(f"{result.name}: undoing {count}")
                measured = self._measure(
                    workload, result, undone, is_in_doubt if has_input else None
                )
                failing[undone] = self._failing(measured, baseline) if measured else None
            return None if (left := failing[undone]) is None else left.get(metric, True)

        proofs = []
        for finding in findings:
            search = Search(partial(trial, metric=finding.metric))
            search.outcomes |= {undone: search.trial(undone) for undone in failing}
            kind, best = self._search(search, finding)
            hunks = tuple(self._shown(self.hunks[n], len(best) == 1) for n in sorted(best))
            sources = tuple(_source(self.options.root, each) for each in hunks)
            trials = len(failing) - known
            proofs.append(Proof(finding.rule, finding.metric, kind, hunks, trials, sources))
        return tuple(proofs)

    def _search(self, search: Search, finding: Finding) -> tuple[ProofKind, Hunks]:
        nothing: Hunks = frozenset()
        if search.outcomes.get(frozenset(range(len(self.hunks)))) is False or not self.hunks:
            return "outside", nothing
        own = list(dict.fromkeys(self._at(finding.locations)))
        files = {at.file for at in finding.locations}
        order = sorted(range(len(self.hunks)), key=lambda n: self._file(self.hunks[n]) not in files)
        first = [frozenset(own[:count]) for count in (1, len(own)) if own]
        finished = search.run(list(dict.fromkeys([*own, *order])), first)
        if (best := search.best) is None:
            return "unknown", nothing
        # The scratch copy must have the regression at all, or any hunk would seem to remove it.
        if False not in search.outcomes.values():
            try:
                if (is_gone := search.trial(nothing)) is not False:
                    return "outside" if is_gone else "unknown", nothing
            except OutOfTime:
                return "unknown", nothing
        return "proved" if finished else "narrowed", best

    def _at(self, places: Sequence[Location]) -> Iterator[int]:
        for at in places:
            for number, hunk in enumerate(self.hunks):
                lines = hunk.new or range(hunk.new.start - 1, hunk.new.start + 1)
                if self._file(hunk) == at.file and at.line - 1 in lines:
                    yield number

    def _file(self, hunk: Hunk) -> str:
        return os.path.relpath(self.repository.top / hunk.path, self.options.root)

    def _shown(self, hunk: Hunk, is_alone: bool) -> ProvedHunk:
        digest = self.change.digest(hunk) * is_alone
        return ProvedHunk(self._file(hunk), hunk.new.start + 1, len(hunk.new), digest)

    def _regressions(self, result: Result, baseline: Baseline | None) -> list[Finding]:
        found = judge.judge([result], baseline, self.policy)[0]
        return [each for each in found if each.status == "regression" and each.rule in _PROVABLE]

    def _failing(self, result: Result, baseline: Baseline | None) -> _Failing | None:
        found = judge.judge([result], baseline, self.policy)[0]
        if any(each.status == "error" or each.rule == "idle" for each in found):
            return None
        failed = [each for each in found if each.status == "regression"]
        worse = (each for f in failed for each in f.effects if each.current > each.baseline)
        unclear = (
            e.metric for e in found if (e.rule, e.status) == (input_times.RULE, "inconclusive")
        )
        left = {each.metric for each in failed} | {each.metric for each in worse}
        return dict.fromkeys(unclear) | dict.fromkeys(left, False)

    def _measure(
        self,
        workload: Workload,
        result: Result,
        undone: Hunks,
        is_in_doubt: Callable[[Result], bool] | None,
    ) -> Result | None:
        left = self.started + self.options.blame_budget - time.monotonic()
        if left <= 0:
            raise OutOfTime
        ignored_data.take_back(self.repository, self.tree)
        self.change.apply({self.hunks[number] for number in undone})
        linecache.checkcache()
        options = replace(self.options, root=self.tree.root, timing=False)
        try:
            with trial_launcher(
                self.head, self.tree, self.repository, options, self.progress
            ) as launcher:
                mixed = BaseSuite(launcher, options).find(result.key, workload)
                if not isinstance(mixed, Workload):
                    return None
                mixed = replace(mixed, timeout=min(mixed.timeout, left))
                listener = passes.Listener()
                found = passes.measure(
                    launcher, mixed, result.target, options, self.scratch, listener
                )
                found = replace(found, base=result.base, instructions=result.instructions)
                for _ in range(input_times.MAX_ROUNDS):
                    if is_in_doubt and is_in_doubt(found):
                        found = passes.with_another_input(
                            launcher, mixed, found, options, self.scratch
                        )
        except InputError:
            return None
        return found


def _source(root: Path, hunk: ProvedHunk) -> str:
    """Never from a link, which may lead anywhere."""
    file = root / hunk.file
    if not hunk.lines or file.is_symlink():
        return ""
    lines = file.read_bytes().split(b"\n")[hunk.line - 1 : hunk.line - 1 + hunk.lines]
    return next(filter(None, map(bytes.strip, lines)), b"").decode(errors="replace")[:200]
