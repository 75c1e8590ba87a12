"""Starts workers for one Python and one checkout, with forks ready at each stage of import.

    interpreter (torch) ─▶ checkout ─▶ [torch_xla] ─▶ [libraries] ─▶ workload file ─▶ each pass

Only the last of these ever holds a device. Virtual GPUs share an interpreter of their own.
"""

from __future__ import annotations

import threading
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from torchgate.measure.options import Options
from torchgate.measure.workers import busy_tpu, frameworks, libraries
from torchgate.measure.workers.files.access import for_script
from torchgate.measure.workers.files.link_tree import LinkTree
from torchgate.measure.workers.files.reads import Reads
from torchgate.measure.workers.files.supervisor import Handler, supervise
from torchgate.measure.workers.files.view import Views
from torchgate.measure.workers.fork_parents import Parents
from torchgate.measure.workers.frameworks import TORCH, Framework
from torchgate.measure.workers.process import BOOT, Echo, Worker, WorkerError
from torchgate.model.messages import (
    Enter,
    Load,
    OpenDevice,
    Preload,
    PreloadLibraries,
    Restart,
    WatchedLines,
)
from torchgate.model.scripts import variables_for
from torchgate.model.snapshot import Failure
from torchgate.model.targets import TPU_DEVICES, framework_of
from torchgate.model.workload import DEFAULT_TIMEOUT, Workload
from torchgate.model.write_access import WriteAccess
from torchgate.virtual.building import BuildError
from torchgate.virtual.cuda import launcher as virtual_gpu
from torchgate.virtual.xla import launcher as virtual_tpu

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
        self.views: Views = sibling.views if sibling else Views()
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
        other.code, other.views = self.code, self.views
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
    ) -> T:
        """Do something in a job, and again in another for as long as a TPU's chips are busy."""

        def attempt() -> T:
            with self.job(workload, timed, reads) as worker:
                return action(worker)

        return busy_tpu.retried(attempt, workload.device in TPU_DEVICES)

    def job(
        self,
        workload: Workload,
        timed: bool = False,
        reads: Reads | None = None,
        private: bool = False,
    ) -> Worker:
        """A new process with cold caches. One that is `timed` inherits the imports in `ahead`.

        `reads` gets every file that the process reads, from the first line of the user's code.
        A script's writes are private, and with `private` so are a function's.
        """
        env = tuple(sorted(workload.env.items()))
        ahead = self.ahead.get((workload.name, workload.device), ()) if timed else ()
        if workload.script or private:
            worker = self._private_job(workload, env, ahead, reads)
        else:
            worker = self._function_job(workload, env, ahead, reads)
        known = self.sibling.platforms | self.platforms if self.sibling else self.platforms
        worker.exits_cleanly = not workload.chip and known.get((env, workload.device)) == "TPU"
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

    def _private_job(
        self, workload: Workload, env: Env, ahead: Imports, reads: Reads | None
    ) -> Worker:
        own, python, framework = self.checkout, self.python, Framework.of(workload)
        environ = {**python.environ, **workload.env}
        checkouts = list(filter(None, (own.top, own.other)))
        access = for_script(own.root, checkouts, workload.writes, environ, python.scratch)
        imports, variables = libraries.of_file(own.root, own.root / workload.file), Env()
        if workload.script:
            imports = libraries.of_script(own.root, workload.script) + ahead
            variables = tuple(variables_for(workload).items())

        def fork() -> Worker:
            if python.wrapper:  # valgrind does not know the system calls that make a view.
                return Worker.start(python.command, environ, own.root)
            with self.lock:
                return self._libraries(env, framework, imports, variables, access).fork(own.root)

        label = f"{workload.device} {workload.virtual} {workload.name}"
        name = uuid.uuid5(uuid.UUID(self.code), label).hex[:16]
        on_read = partial(reads.note, may_write=access.allows) if reads else None
        worker, view = self.views.start(fork, self._entry(), access, name, on_read)
        with ExitStack() as on_failure:
            on_failure.enter_context(worker)
            if reads:
                reads.complete &= view.supervised
            if python.wrapper:
                worker.call(Restart((*python.wrapper, *python.command)), IMPORT_SECONDS)
                worker.call(view.checkout, IMPORT_SECONDS)
                for each in dict.fromkeys((TORCH, framework)):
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
            # A write through a link to the user's data goes to a copy. Others are as on the head.
            tree = LinkTree(str(own.top), lambda path: path.startswith("/dev/"), [])
            handlers.append(tree.copy_linked)
        supervised = bool(handlers) and supervise(worker, handlers, reads_too=bool(reads))
        if reads:
            reads.complete &= supervised
        return worker

    def forget_files(self) -> None:
        """After an edit: keep only what has imported none of the user's code."""
        self.code = uuid.uuid4().hex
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
        variables: Env = (),
        access: WriteAccess | None = None,
    ) -> Worker:
        parent = self._framework(env, framework)

        def start() -> Worker | None:
            with ExitStack() as cleanup, suppress(WorkerError):  # The file will fail the same way.
                worker = cleanup.enter_context(parent.fork(self.checkout.root))
                request = PreloadLibraries(statements, variables, access)
                if worker.call(request, self.python.timeout):
                    cleanup.pop_all()
                    return worker
            return None

        key = env, framework, statements, variables, access is None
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
                with _explaining("GPU"):
                    environ |= virtual_gpu.preloading(
                        self.python.command, environ, self.checkout.root, self.python.scratch
                    )
            command = *self.python.wrapper, *self.python.command
            return Worker.start(command, environ, self.checkout.root)

        def prepare(worker: Worker) -> None:
            self._enter(worker)
            self.torch_is_own = self._preload(worker, TORCH)

        return self._stage((env, virtual), start, prepare)

    def _chip_variables(self, framework: Framework) -> dict[str, str]:
        python, chip = self.python, framework.chip
        if not (chip and chip.tpu):
            return virtual_gpu.describing(chip, framework.gpus) if chip else {}
        with _explaining("TPU"):
            return virtual_tpu.variables(
                chip, python.command, str(BOOT), python.environ, self.checkout.root, python.scratch
            )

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
        variables = tuple(self._chip_variables(framework).items())
        request = Preload(framework.device, str(self.checkout.top), self.python.probes, variables)
        try:
            return worker.call(request, IMPORT_SECONDS)
        except WorkerError as error:
            if error.failure.advice:
                raise
            message = f"importing torch for {framework.device} {error.failure.message}"
            advice = "Install torch and torch_xla in matching versions."
            raise WorkerError(replace(error.failure, message=message, advice=advice)) from None


@contextmanager
def _explaining(kind: str) -> Iterator[None]:
    try:
        yield
    except BuildError as error:
        message = f"the virtual {kind} cannot start: {error.problem}"
        raise WorkerError(Failure(message, error.advice, error.output)) from None
