"""Joins snapshots from jobs, shards and ranks into one run, and finds what is lost or doubled."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from torchgate.model.baseline import Baseline, Key
from torchgate.model.names import select
from torchgate.model.report import Finding
from torchgate.model.snapshot import Location, Result, Selection, Snapshot
from torchgate.model.targets import device_of
from torchgate.model.workload import DEFAULT_FOLDER


@dataclass(frozen=True)
class Run:
    """`results` holds each workload's ranks. `broken` holds the files that did not load."""

    results: dict[Key, tuple[Result, ...]]
    broken: tuple[Result, ...]
    selections: tuple[Selection, ...]
    problems: tuple[Finding, ...]
    commit: str
    keywords: tuple[str, ...] = ()
    partial: bool = False
    needs_targets: bool = False
    # Every workload that is known of, measured here or not.
    names: frozenset[str] = frozenset()
    # Each edited line of a file that was loaded, and whether any workload ran it.
    edited: Mapping[Location, bool] = field(default_factory=dict)

    def orphans(self, baselines: Mapping[Key, Baseline]) -> list[Key]:
        """Baselines that have no workload, within the selection and the targets measured."""
        if self.broken:
            return []  # Any of them may belong to a file that did not load.
        declared = {key for selection in self.selections for key in selection.declared}
        names = {name for _, name in (*declared, *baselines)}
        wanted = select(names, self.keywords)
        found: set[Key] = set()
        for selection in {replace(each, shard=1) for each in self.selections}:
            targets = _targets(selection)
            chosen = wanted & select(names, selection.keywords)
            found.update(
                key
                for key, baseline in baselines.items()
                if key[0] in targets
                and key[1] in chosen
                and baseline.origin == "workload"
                and _under(baseline.source, selection.paths)
            )
        return sorted(found - declared - self.results.keys())


def merge(
    snapshots: Sequence[Snapshot],
    keywords: Sequence[str] = (),
    known: Collection[str] = (),
    commit: str = "",
    whole: bool = True,
) -> Run:
    """`commit` is the one expected, if any. Unless `whole`, other shards may be absent."""
    ranks: dict[Key, list[Result]] = defaultdict(list)
    for result in (result for snapshot in snapshots for result in snapshot.workloads):
        ranks[result.key].append(result)
    broken = tuple(results[0] for key, results in ranks.items() if not key[0])
    selections = tuple(each.selection for each in snapshots if each.selection)
    problems = [*_commits(snapshots, commit), *_shards(selections, ranks, whole)]
    declared = (name for each in selections for _, name in each.declared)
    names = frozenset({*known, *declared, *(name for _, name in ranks)})
    chosen = select(names, keywords)
    results = {}
    for key in sorted(key for key in ranks if key[0] and key[1] in chosen):
        if problem := _ranks(ranks[key]):
            problems.append(
                Finding(key[1], key[0], "snapshots", "error", problem[0], advice=problem[1])
            )
        results[key] = tuple(sorted(ranks[key], key=lambda result: result.rank))
    commit = commit or next((each.commit for each in snapshots if each.commit), "")
    # One shard, a recording or a few workloads picked by name need not cover every target.
    picked = keywords or any(each.keywords for each in selections)
    complete = whole and bool(selections) and not picked
    edited = (each for snapshot in snapshots for each in snapshot.edited)
    return Run(
        results,
        broken,
        selections,
        tuple(problems),
        commit,
        tuple(keywords),
        not whole,
        complete,
        names,
        {each.at: each.ran for each in sorted(edited, key=lambda each: each.ran)},
    )


def _error(message: str, advice: str) -> Finding:
    return Finding("", "", "snapshots", "error", message, advice=advice)


def _commits(snapshots: Sequence[Snapshot], expected: str) -> Iterator[Finding]:
    commits = {each.commit for each in snapshots if each.commit or each.selection}
    if len(commits | ({expected} if expected else set())) > 1:
        names = ", ".join(sorted(commit[:12] or "none" for commit in commits))
        wanted = f"; expected {expected[:12]}" if expected else ""
        yield _error(
            f"the snapshots are of another commit ({names}{wanted})",
            "Measure the same commit in every job.",
        )


def _shards(
    selections: Sequence[Selection], results: Collection[Key], whole: bool
) -> Iterator[Finding]:
    groups: dict[Selection, list[int]] = defaultdict(list)
    for each in selections:
        groups[replace(each, shard=1)].append(each.shard)
    for group, present in groups.items():
        where = " ".join(filter(None, (*group.devices, group.platform, group.variant)))
        where = f" ({where})" if where else ""
        lost = sorted(set(range(1, group.shards + 1)) - set(present))
        if len(set(present)) < len(present) and group.shards > 1:
            yield _error(f"a shard was given twice{where}", "Give each shard's snapshot once.")
        if lost and whole:
            names = ", ".join(f"{shard}/{group.shards}" for shard in lost)
            yield _error(f"shard {names} has no snapshot{where}", "Run the missing job again.")
        elif whole and not group.keywords:
            targets = _targets(group)
            for target, name in group.declared:
                if target in targets and (target, name) not in results:
                    yield Finding(name, target, "snapshots", "error", "is in no snapshot")


def _ranks(results: Sequence[Result]) -> tuple[str, str] | None:
    present = [result.rank for result in results]
    if len(set(present)) < len(present):
        return "was measured twice", "Give each job its own --shard, --device or --variant."
    if lost := sorted(set(range(max(result.ranks for result in results))) - set(present)):
        names = ", ".join(map(str, lost[:10]))
        return f"has no snapshot for rank {names}", "Give the snapshots of all ranks."
    return None


def _targets(selection: Selection) -> set[str]:
    targets = {target for target, _ in selection.declared}
    return {t for t in targets if not selection.devices or device_of(t) in selection.devices}


def _under(source: str, paths: Sequence[str]) -> bool:
    """Whether a run over `paths` would have found a workload in the file `source`."""
    if not source:
        return not paths
    return any(f"{source}/".startswith(f"{p}/") or p == "." for p in paths or [DEFAULT_FOLDER])
