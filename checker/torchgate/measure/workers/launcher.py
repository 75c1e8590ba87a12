"""Starts workers for one Python and one checkout, with forks ready at each stage of import.

    interpreter (torch) ─▶ checkout ─▶ [torch_xla] ─▶ [libraries] ─▶ workload file ─▶ each pass

Only the last of these ever holds a device. Virtual GPUs share an interpreter of their own.
"""

from __future__ import annotations

import threading
import uuid
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from torchgate.measure.options import Options
from torchgate.measure.workers import busy_tpu, frameworks, libraries
from torchgate.measure.workers.fork_parents import Parents
from torchgate.measure.workers.frameworks import TORCH, Framework
from torchgate.measure.workers.process import Echo, Worker, WorkerError
from torchgate.measure.workers.reads import Reads
from torchgate.measure.workers.sandboxes import Sandboxes, supervise
from torchgate.model.messages import (
    Enter,
    Load,
    OpenDevice,
    Preload,
    PreloadLibraries,
    Restart,
    Variables,
    WatchedLines,
)
from torchgate.model.targets import TPU_DEVICES, framework_of
from torchgate.model.workload import DEFAULT_TIMEOUT, MAX_NAME, Workload
from torchgate.sandbox import uploads
from torchgate.sandbox.link_tree import copy_linked_data
from torchgate.sandbox.supervisor import Handler

T = TypeVar("T")
Env = tuple[tuple[str, str], ...]
Imports = tuple[str, ...]
IMPORT_SECONDS = 1800


@dataclass(frozen=True)
class Checkout:
    """`root` is the project, `top` its repository, and `other` a repository to stay out of."""

    root: Path
    top: Path
    other: Path | None = None
    src_first: bool = False
    # Whether some of its files are links to the large data in `other`.
    has_links: bool = False
    watched: WatchedLines = ()


@dataclass(frozen=True)
class Python:
    """How to start the Python that is measured."""

    command: Sequence[str]
    environ: Mapping[str, str]
    # Importing the probes ahead takes seconds, which a process that only times can save.
    probes: bool = True
    timeout: float = DEFAULT_TIMEOUT
    scratch: str = ""
    # A program that runs this Python, such as valgrind, with its options.
    wrapper: Sequence[str] = ()


class Launcher:
    def __init__(self, python: Python, checkout: Checkout, sibling: Launcher | None = None) -> None:
        """A `sibling` with the same Python lends its interpreter, so both share its bias."""
        self.python = python
        self.checkout = checkout
        self.sibling = sibling if sibling and sibling.python == python else None
        self.sandboxes: Sandboxes = (
            sibling.sandboxes if sibling else Sandboxes(python.environ, python.scratch)
        )
        # By a workload's label: the statements whose refused uploads would end its run.
        self.skipped: dict[str, set[tuple[str, int]]] = defaultdict(set)
        self.torch_is_own = False
        self.stages: dict[tuple[Any, ...], Worker | WorkerError] = {}
        self.libraries = Parents()
        self.files = Parents()
        self.lock = threading.RLock()
        self.platforms: dict[tuple[Env, str], str | WorkerError] = {}
        # By name and device, the import statements that the processes which time it can inherit.
        self.ahead: dict[tuple[str, str], Imports] = {}
        # Names the checkout's code as it is now, for the caches of what it compiles to.
        self.code = uuid.uuid4().hex

    @property
    def shares_interpreter(self) -> bool:
        return self.sibling is not None and not self.sibling.torch_is_own

    def like(self, python: Python, sibling: Launcher | None = None) -> Launcher:
        other = Launcher(python, self.checkout, sibling)
        other.code, other.sandboxes, other.skipped = self.code, self.sandboxes, self.skipped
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
        """Do something in a job. Start another while a TPU is busy, or past a refused upload."""

        def attempt() -> T:
            while True:
                with self.job(workload, timed, reads, private) as worker:
                    try:
                        outcome = action(worker)
                    except WorkerError:
                        if self._skip_uploads(workload, worker, timed or private):
                            continue
                        raise
                    # The search for phases answers even if an upload has ended it.
                    if not (private and self._skip_uploads(workload, worker, True)):
                        return outcome

        return busy_tpu.retried(attempt, workload.device in TPU_DEVICES)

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
        env = tuple(sorted(workload.env.items()))
        ahead = self.ahead.get((workload.name, workload.device), ()) if timed else ()
        if workload.is_sandboxed or private:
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
        known = self.sibling.platforms | self.platforms if self.sibling else self.platforms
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
        self.files.close()
        if self.torch_is_own:
            self.close()
        self.stages = {key: each for key, each in self.stages.items() if isinstance(each, Worker)}
        self.platforms = {key: v for key, v in self.platforms.items() if isinstance(v, str)}

    def close(self) -> None:
        self.files.close()
        self.libraries.close()
        for worker in reversed(self.stages.values()):
            if isinstance(worker, Worker):
                worker.close()
        self.stages.clear()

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

    def _libraries(
        self,
        env: Env,
        framework: Framework,
        statements: Imports,
        variables: Variables = (),
        reads_too: bool | None = None,
    ) -> Worker:
        """`reads_too` is given for the sandbox. Imports that write or connect are left to it."""
        parent = self._framework(env, framework)

        def start() -> Worker | None:
            with ExitStack() as cleanup, suppress(WorkerError):  # The file will fail the same way.
                worker = cleanup.enter_context(parent.fork(self.checkout.root))
                if (
                    (reads_too is None or self.sandboxes.guard_imports(worker, reads_too))
                    and worker.call(PreloadLibraries(statements, variables), self.python.timeout)
                    and not worker.refusals.read()
                ):
                    cleanup.pop_all()
                    return worker
            return None

        key = env, framework, statements, variables, reads_too
        return (self.libraries.get(key, start) if statements else None) or parent

    def _stage(
        self, key: tuple[Any, ...], start: Callable[[], Worker], prepare: Callable[[Worker], object]
    ) -> Worker:
        found = self.stages.get(key)
        if found is None or (isinstance(found, Worker) and found.status is not None):
            try:
                self.stages[key] = found = start()
                prepare(found)
            except WorkerError as error:
                if isinstance(found, Worker):
                    found.close()
                self.stages[key] = found = error
        if isinstance(found, WorkerError):
            raise found
        return found

    def _interpreter(self, env: Env, virtual: bool) -> Worker:
        """Each `env` has its own, since torch and torch_xla read some variables on import."""
        if self.sibling:
            shared = self.sibling._interpreter(env, virtual)
            if self.shares_interpreter:
                return shared

        def start() -> Worker:
            environ = {**self.python.environ, **dict(env)}
            if virtual:
                environ |= frameworks.virtual_gpu_variables(
                    self.python.command, environ, self.checkout.root, self.python.scratch
                )
            command = *self.python.wrapper, *self.python.command
            return Worker.start(command, environ, self.checkout.root)

        def prepare(worker: Worker) -> None:
            self._enter(worker)
            self.torch_is_own = self._preload(worker, TORCH)

        return self._stage((env, virtual), start, prepare)

    def _framework(self, env: Env, framework: Framework) -> Worker:
        def start() -> Worker:
            parent = (
                self._framework(env, TORCH)
                if framework.device == "xla"
                else self._interpreter(env, bool(framework.gpus))
            )
            return parent.fork(self.checkout.root)

        def prepare(worker: Worker) -> None:
            if framework.device != "xla":
                self._enter(worker)
            if framework != TORCH:
                self._preload(worker, framework)

        return self._stage((env, framework), start, prepare)

    def _enter(self, worker: Worker) -> None:
        worker.call(self._entry(), IMPORT_SECONDS)

    def _entry(self) -> Enter:
        own = self.checkout
        folders = str(own.root), str(own.top), str(own.other or "")
        return Enter(*folders, own.src_first, self.python.scratch, watched=own.watched)

    def _preload(self, worker: Worker, framework: Framework) -> bool:
        python = self.python
        place = python.command, python.environ, self.checkout.root, python.scratch
        variables = tuple(framework.variables(*place).items())
        request = Preload(framework.device, str(self.checkout.top), self.python.probes, variables)
        try:
            return worker.call(request, IMPORT_SECONDS)
        except WorkerError as error:
            if error.failure.advice:
                raise
            message = f"importing torch for {framework.device} {error.failure.message}"
            advice = "Install torch and torch_xla in matching versions."
            raise WorkerError(replace(error.failure, message=message, advice=advice)) from None
