"""Starts the workers that list and run workloads, each a fork from the chain of imports."""

from __future__ import annotations

import threading
import uuid
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from torchgate.measure.options import Options
from torchgate.measure.workers import busy_tpu, frameworks, libraries, stubs
from torchgate.measure.workers.fork_chain import (
    IMPORT_SECONDS,
    Checkout,
    Env,
    ForkChain,
    Imports,
    Python,
)
from torchgate.measure.workers.fork_parents import Parents
from torchgate.measure.workers.frameworks import TORCH, Framework
from torchgate.measure.workers.process import Echo, Worker, WorkerError
from torchgate.measure.workers.reads import Reads
from torchgate.measure.workers.sandboxes import supervise
from torchgate.model.chips import MAX_GPUS_IN_A_HOST
from torchgate.model.messages import (
    Load,
    OpenDevice,
    Restart,
)
from torchgate.model.snapshot import Failure
from torchgate.model.targets import TPU_DEVICES, framework_of
from torchgate.model.workload import MAX_NAME, Workload
from torchgate.sandbox import uploads
from torchgate.sandbox.libraries import made_up_files
from torchgate.sandbox.link_tree import copy_linked_data
from torchgate.sandbox.supervisor import Handler

T = TypeVar("T")


class Launcher(ForkChain):
    def __init__(self, python: Python, checkout: Checkout, sibling: Launcher | None = None) -> None:
        super().__init__(python, checkout, sibling)
        # By a workload's label: the statements whose refused uploads would end its run.
        self.skipped: dict[str, set[tuple[str, int]]] = defaultdict(set)
        # By a workload's label: the ranks that it was seen to start, in all and on its host.
        self.ranks: dict[str, tuple[int | None, int]] = {}
        self.files = Parents()
        self.lock = threading.RLock()
        self.platforms: dict[tuple[Env, str], str | WorkerError] = {}
        # By name and device, the import statements that the processes which time it can inherit.
        self.ahead: dict[tuple[str, str], Imports] = {}
        # Names the checkout's code as it is now, for the caches of what it compiles to.
        self.code = uuid.uuid4().hex

    def like(self, python: Python, sibling: Launcher | None = None) -> Launcher:
        other = Launcher(python, self.checkout, sibling)
        other.code, other.sandboxes, other.skipped = self.code, self.sandboxes, self.skipped
        other.ranks = self.ranks
        return other

    def ready(self, options: Options, files: Sequence[str] = ()) -> None:
        """Raise the one failure that every file would share, such as a missing torch."""
        with suppress(WorkerError):  # Those workloads will say so, and the others can run.
            if files and (likely := frameworks.likely(self._text(files[0]), options)[0]).gpus:
                self._framework((), likely)
                return
        self._framework((), TORCH)

    def declared(self, file: str, options: Options, echo: Echo | None = None) -> list[Workload]:
        text = self._text(file)
        likely, on_tpu = frameworks.likely(text, options), "xla" in text or "tpu" in text
        with self.lock:
            return busy_tpu.retried(lambda: self._declared(file, likely, echo), on_tpu)

    def _text(self, file: str) -> str:
        path = self.checkout.root / file
        return path.read_bytes().decode(errors="replace") if path.is_file() else ""

    def _declared(self, file: str, likely: list[Framework], echo: Echo | None) -> list[Workload]:
        broken, framework = None, likely[0]
        try:
            self._framework((), framework)
        except WorkerError as error:
            broken, framework = error, TORCH
        try:
            if framework.chip:  # Its first line may already write made-up values.
                unknown = Workload(file[-MAX_NAME:], file, 1)
                with self._sandboxed_job(unknown, framework, best_effort=True) as sandboxed:
                    return list(sandboxed.call(Load(file), self.python.timeout, echo).workloads)
            self.files.make_room()
            worker, workloads = self._load((), framework, file, (), echo)
            self.files.put(((), framework, file, ()), worker)
            return workloads
        except WorkerError as error:
            if error.failure.kind == "needs-gpu" and likely[1:]:
                return self._declared(file, likely[1:], echo)
            if broken and error.failure.kind == (
                "needs-gpu" if likely[0].gpus else "needs-framework"
            ):
                raise broken from None
            raise

    def platform(self, device: str, env: Mapping[str, str]) -> str:
        """Open the device once in a throwaway process, so that its absence has one message."""
        key = tuple(sorted(env.items())), device

        def attempt() -> str:
            with self._framework(key[0], Framework(framework_of(device))).fork(
                self.checkout.root
            ) as worker:
                worker.exits_cleanly = device in TPU_DEVICES
                platform = worker.call(OpenDevice(device), IMPORT_SECONDS)
                worker.exits_cleanly = platform == "TPU"
                return platform

        with self.lock:
            if key not in self.platforms:
                try:
                    self.platforms[key] = busy_tpu.retried(attempt, device in TPU_DEVICES)
                except WorkerError as error:
                    self.platforms[key] = error
        if isinstance(found := self.platforms[key], WorkerError):
            raise found
        return found

    def run(
        self,
        workload: Workload,
        action: Callable[[Worker], T],
        timed: bool = False,
        reads: Reads | None = None,
        private: bool = False,
    ) -> T:
        """Do something in a job. Start again for its ranks, a busy TPU or a refused upload."""

        def attempt() -> T:
            on_one_gpu = None
            while True:
                with self.job(workload, timed, reads, private) as worker:
                    try:
                        outcome = action(worker)
                    except WorkerError as error:
                        if self._skip_uploads(workload, worker, timed or private):
                            continue
                        if self._learn_ranks(workload, error.failure):
                            on_one_gpu = error if error.failure.kind == "needs-gpus" else None
                            continue
                        if on_one_gpu:  # More GPUs were not what it lacked.
                            del self.ranks[workload.label]
                        raise (on_one_gpu or error) from None
                    # The search for phases answers even if an upload has ended it.
                    if not (private and self._skip_uploads(workload, worker, True)):
                        return outcome

        return busy_tpu.retried(attempt, workload.device in TPU_DEVICES)

    def launched(self, workload: Workload) -> Workload:
        """With the ranks that it was seen to start."""
        own = self.ranks.get(workload.label)
        return replace(workload, ranks=own[0], local_ranks=own[1]) if own else workload

    def _learn_ranks(self, workload: Workload, failure: Failure) -> bool:
        """Returns whether another start may get further."""
        known = self.launched(workload)
        if failure.kind == "starts-ranks":
            ranks, local = map(int, failure.subject.split())
            if not known.ranks or (known.ranks == ranks and known.local_ranks != local):
                self.ranks[workload.label] = ranks, local
        elif failure.kind == "needs-gpus" and not (known.ranks or known.local_ranks):
            self.ranks[workload.label] = None, MAX_GPUS_IN_A_HOST
        return self.launched(workload) != known

    def _skip_uploads(self, workload: Workload, worker: Worker, is_late: bool) -> bool:
        """Returns whether there are any more to skip."""
        stacks = (each.stack for each in worker.refusals.read() if each.is_peer)
        found = (uploads.statement_to_skip(self.checkout.root, each, is_late) for each in stacks)
        new = {(at.file, at.line) for at in found if at} - self.skipped[workload.label]
        self.skipped[workload.label] |= new
        return bool(new)

    def job(
        self,
        workload: Workload,
        timed: bool = False,
        reads: Reads | None = None,
        private: bool = False,
    ) -> Worker:
        """A new process with cold caches. One that is `timed` inherits the imports in `ahead`.

        `reads` gets every file that the process reads, from the first line of the user's code.
        With `private`, any function runs in the sandbox too.
        """
        workload, env = self.launched(workload), tuple(sorted(workload.env.items()))
        ahead = self.ahead.get((workload.name, workload.device), ()) if timed else ()
        if workload.is_sandboxed or private or (self.stubs() and not workload.pytest):
            worker = self._sandboxed_job(workload, Framework.of(workload), ahead, reads)
        else:
            worker = self._function_job(workload, env, ahead, reads)
        worker.exits_cleanly = self._real_platform(workload) == "TPU"
        worker.guards_host_memory = workload.chip is not None
        return worker

    def _function_job(
        self, workload: Workload, env: Env, ahead: Imports, reads: Reads | None
    ) -> Worker:
        root, key = self.checkout.root, (env, Framework.of(workload), workload.file, ahead)
        with self.lock:
            if workload.pytest:
                return self._libraries(*key[:2], ahead).fork(root)
            if not reads and (loaded := self.files.get(key, lambda: self._load(*key)[0])):
                return loaded.fork(root)
            return self._fork_for_file(*key, reads)

    def _real_platform(self, workload: Workload) -> str:
        """Empty for cpu and for a virtual chip."""
        known = (
            self.sibling.platforms if isinstance(self.sibling, Launcher) else {}
        ) | self.platforms
        found = known.get((tuple(sorted(workload.env.items())), workload.device))
        return found if isinstance(found, str) and not workload.chip else ""

    def _sandboxed_job(
        self,
        workload: Workload,
        framework: Framework,
        ahead: Imports = (),
        reads: Reads | None = None,
        best_effort: bool = False,
    ) -> Worker:
        own, python, env = self.checkout, self.python, tuple(sorted(workload.env.items()))
        environ = {**python.environ, **workload.env}
        checkouts = list(filter(None, (own.top, own.other)))
        allowed = self.sandboxes.permissions(
            workload, own.root, checkouts, environ, self._real_platform(workload)
        )
        allowed = replace(allowed, stubs=self._made_up(environ))
        variables = self.sandboxes.variables(workload, environ, allowed.is_offline)
        imports = libraries.of_file(own.root, own.root / workload.file)
        if workload.script:
            imports = libraries.of_script(own.root, workload.script) + ahead

        def fork(reads_too: bool | None) -> Worker:
            if python.wrapper:  # valgrind does not know the system calls that make a sandbox.
                return Worker.start(python.command, environ, own.root)
            wanted = () if reads_too is None else imports
            with self.lock:
                return self._libraries(env, framework, wanted, variables, reads_too).fork(own.root)

        name = uuid.uuid5(uuid.UUID(self.code), workload.label).hex[:16]
        on_read = partial(reads.note, may_write=allowed.files.allows) if reads else None
        skipped = tuple(self.skipped[workload.label])
        entry = replace(self._entry(), variables=variables, skipped=skipped)
        entry = replace(entry, ranks=self.ranks.get(workload.label))
        worker, entry = self.sandboxes.start(fork, entry, allowed, name, on_read, best_effort)
        with ExitStack() as on_failure:
            on_failure.enter_context(worker)
            if reads:
                reads.complete &= worker.supervisor is not None
            if python.wrapper:
                worker.call(Restart((*python.wrapper, *python.command)), IMPORT_SECONDS)
            worker.call(entry, IMPORT_SECONDS)
            for each in dict.fromkeys((TORCH, framework)) if python.wrapper else ():
                self._preload(worker, each)
            on_failure.pop_all()
        return worker

    def stubs(self) -> dict[Path, Path]:
        """A base also gets those that only the head has."""
        own, found = self.checkout, {}
        heads = [own.other / own.root.relative_to(own.top)] if own.other else []
        for root in (*heads, own.root):
            for path, file in stubs.found(root, self.python.environ).items():
                found[own.root / path.relative_to(root) if path.is_relative_to(root) else path] = (
                    file
                )
        return found

    def _made_up(self, environ: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
        start = partial(Worker.start, self.python.command, environ, self.checkout.root)
        return tuple(stubs.made_up(self.stubs(), made_up_files(self.sandboxes.own), start))

    def _fork_for_file(
        self, env: Env, framework: Framework, file: str, ahead: Imports, reads: Reads | None = None
    ) -> Worker:
        """A process that is ready to import a workload file."""
        own = self.checkout
        imports = libraries.of_file(own.root, own.root / file) + ahead
        worker = self._libraries(env, framework, imports).fork(own.root)
        handlers: list[Handler] = [reads.note] if reads else []
        if own.has_links:
            handlers.append(partial(copy_linked_data, str(own.top)))
        supervised = bool(handlers) and supervise(worker, handlers, reads_too=bool(reads))
        if reads:
            reads.complete &= supervised
        return worker

    def forget_files(self) -> None:
        """After an edit: keep only what has imported none of the user's code."""
        self.code = uuid.uuid4().hex
        self.skipped.clear()
        self.ranks.clear()
        self.files.close()
        if self.torch_is_own:
            self.close()
        self.stages = {key: each for key, each in self.stages.items() if isinstance(each, Worker)}
        self.platforms = {key: v for key, v in self.platforms.items() if isinstance(v, str)}

    def close(self) -> None:
        self.files.close()
        super().close()

    def __enter__(self) -> Launcher:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _load(
        self, env: Env, framework: Framework, file: str, ahead: Imports, echo: Echo | None = None
    ) -> tuple[Worker | None, list[Workload]]:
        """A file that starts threads or a device on import is imported anew for each pass."""
        worker = self._fork_for_file(env, framework, file, ahead)
        try:
            reply = worker.call(Load(file), self.python.timeout, echo)
        except BaseException:
            worker.close()
            raise
        if not reply.forkable:
            worker.exits_cleanly = any(each.device in TPU_DEVICES for each in reply.workloads)
            worker.close()
        return worker if reply.forkable else None, list(reply.workloads)
