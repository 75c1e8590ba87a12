"""One run of a suite, from finding its workloads to a snapshot."""

from __future__ import annotations

import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

from torchgate.formats.store import Conflicts, Store, refuse_conflicts
from torchgate.measure import suite
from torchgate.measure.base import base_suite
from torchgate.measure.base.cache import TraceCache
from torchgate.measure.blame.proving import Blame
from torchgate.measure.options import Options
from torchgate.measure.repo import statements
from torchgate.measure.repo.edited_lines import Sources
from torchgate.measure.repo.git import Repository
from torchgate.measure.scheduler import Scheduler
from torchgate.measure.watch.cache import Cache
from torchgate.measure.workers import environ
from torchgate.measure.workers.fork_chain import Checkout, Python
from torchgate.measure.workers.launcher import Launcher
from torchgate.measure.workers.progress import Progress
from torchgate.model.baseline import Key
from torchgate.model.errors import TorchgateError
from torchgate.model.policy import POLICY_FILES, Policy
from torchgate.model.snapshot import SNAPSHOT_VERSION, Environment, Result, Selection, Snapshot
from torchgate.model.workload import DEFAULT_TIMEOUT, Workload

SAVE_EVERY_SECONDS = 10


@contextmanager
def open_launcher(
    options: Options, source: Mapping[str, str] = os.environ
) -> Iterator[tuple[Launcher, str]]:
    """The head's launcher and a scratch folder. Both are gone afterwards, whatever happens."""
    if sys.platform != "linux":
        raise TorchgateError("measuring needs Linux; checking a snapshot works anywhere")
    repository = Repository.find(options.root)
    # Both sides of a git comparison must import their own src/, not one installed copy.
    src_first = bool(options.against) and not options.against_python
    checkout = Checkout(
        options.root, repository.top if repository else options.root, None, src_first
    )
    with tempfile.TemporaryDirectory(prefix="torchgate-", ignore_cleanup_errors=True) as folder:
        scratch = str(Path(folder).resolve())
        variables = environ.for_worker(source, options.platform, scratch)
        python = Python(
            [options.python],
            variables,
            timeout=options.timeout or DEFAULT_TIMEOUT,
            scratch=scratch,
        )
        launcher = Launcher(python, checkout)
        with closing(launcher.sandboxes), launcher:
            yield launcher, scratch


def measure(
    options: Options,
    store: Store,
    policy: Policy,
    progress: Progress,
    to_store: bool = False,
    save: Callable[[Snapshot], None] = lambda snapshot: None,
    cache: Cache | None = None,
) -> Snapshot:
    """`save` gets the snapshot so far from time to time, and on any interruption."""
    conflicted: Conflicts = {}
    baselines = store.read(None, conflicted)
    ref = options.against or options.base
    repository = Repository.require(options.root) if ref else Repository.find(options.root)
    commit = repository.lookup("HEAD") if repository else ""
    base_commit = repository.resolve(ref) if repository and ref else ""
    edits = repository.python_edits(base_commit or commit) if repository and commit else {}
    with ExitStack() as cleanup:
        head, scratch = (
            (cache.launcher, cache.scratch)
            if cache
            else cleanup.enter_context(open_launcher(options))
        )
        head.sandboxes.say = progress.say
        edited = {}
        if repository and base_commit and options.trace and not cache:
            edited = statements.edited(options.root, edits)
            head.checkout = replace(head.checkout, watched=statements.to_watch(edited))
        progress.say("finding workloads")
        found = suite.discover(head, options, progress)
        selected = sorted(found.selected(options, [name for _, name in baselines]))
        own = set(selected[options.shard[0] - 1 :: options.shard[1]])
        refuse_conflicts(conflicted, () if to_store else own)
        wanted = {key: each for key, each in found.workloads.items() if key in own}
        kept = cache.still_valid(wanted, (commit, base_commit)) if cache else {}
        scheduler = Scheduler(
            head,
            options,
            scratch,
            baselines,
            policy,
            progress,
            to_store=to_store,
            reads=cache.reads if cache else {},
        )
        scheduler.family = max(1, sum(found.workloads[key].timing for key in selected))
        # A commit says nothing of a build or of another Python, and --watch has a cache of its own.
        is_built = options.base_setup or options.against_python or head.torch_is_own
        if repository and not (cache or is_built):
            folder = head.sandboxes.cache / "bases"
            clean = commit if commit and not repository.edited_files(commit) else ""
            scheduler.cache = TraceCache(folder, repository, head.python.environ, clean)
        if own - kept.keys() and (options.against or options.against_python):
            folder = Path(tempfile.mkdtemp(dir=scratch))
            scheduler.base = base_suite.prepare(head, options, store, folder, cleanup, progress)
        empty = Snapshot(
            SNAPSHOT_VERSION, (), commit, base_commit, selection=_selection(options, found)
        )
        saved = time.monotonic()
        configs = repository.config_edits(base_commit or commit) if repository and commit else {}
        gate = os.path.relpath(store.folder, options.root) + os.sep, *POLICY_FILES
        sources = Sources(
            options.root, edits, {f: configs[f] for f in configs if not f.startswith(gate)}
        )

        def snapshot() -> Snapshot:
            measured = kept | dict(zip(scheduler.results, scheduler.so_far(), strict=True))
            modules = {key: cache.results[key].modules for key in kept if cache} | scheduler.modules
            results = (
                sources.add_edits(
                    measured[key], baselines.get(key), modules.get(key, ()), wanted[key].script
                )
                for key in wanted
                if key in measured
            )
            whole = with_results(empty, (*found.broken, *results))
            # Of a workload that was not traced to its end, it is not known what would have run.
            if any(each.error or "trace" in each.unavailable for each in whole.workloads):
                return whole
            loaded = {file for files in modules.values() for file in files}
            return replace(whole, edited=tuple(statements.outcome(edited, loaded, scratch)))

        def save_now_and_then() -> None:
            nonlocal saved
            if time.monotonic() - saved > SAVE_EVERY_SECONDS:
                save(snapshot())
                saved = time.monotonic()

        scheduler.on_result = save_now_and_then
        try:
            scheduler.run({key: each for key, each in wanted.items() if key not in kept})
            if options.blame and repository:
                folder = (options.root / store.folder).resolve()
                blame = Blame(
                    head,
                    options,
                    repository,
                    base_commit,
                    folder,
                    policy,
                    scratch,
                    progress,
                    cleanup,
                )
                _prove(blame, scheduler, wanted, {each.key: each for each in snapshot().workloads})
        finally:
            save(final := snapshot())
        if cache:
            for key, result in scheduler.results.items():
                cache.keep(wanted[key], result, scheduler.modules.get(key, ()))
    return final


def _prove(
    blame: Blame,
    scheduler: Scheduler,
    workloads: Mapping[Key, Workload],
    marked: Mapping[Key, Result],
) -> None:
    """A failure here leaves the verdict as it is."""
    for key, result in scheduler.results.items():
        try:
            proofs = blame.proofs(workloads[key], marked[key], scheduler.baselines.get(key))
            scheduler.results[key] = replace(result, proofs=proofs)
        except (OSError, TorchgateError) as error:
            blame.progress.say(f"{key[1]}: no hunk could be undone: {error}")


def with_results(snapshot: Snapshot, results: Iterable[Result]) -> Snapshot:
    results = tuple(results)
    measured = [result.environment for result in results if not result.error]
    widest = max(measured, key=lambda each: each.devices, default=Environment())
    packages = {name: version for each in measured for name, version in each.packages.items()}
    return replace(snapshot, workloads=results, environment=replace(widest, packages=packages))


def _selection(options: Options, found: suite.Suite) -> Selection:
    return Selection(
        paths=suite.relative_paths(options),
        keywords=options.keywords,
        devices=options.devices,
        platform=found.platform,
        variant=options.variant,
        shard=options.shard[0],
        shards=options.shard[1],
        declared=tuple(sorted(found.workloads)),
    )
