"""Starts workers for one Python and one checkout, with forks ready at each stage of import.

    interpreter (torch) ─▶ checkout ─▶ [torch_xla] ─▶ [libraries] ─▶ workload file ─▶ each pass

Only the last of these ever holds a device.
"""

from __future__ import annotations

import threading
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from torchgate.measure.workers import busy_tpu, libraries
from torchgate.measure.workers.fork_parents import Parents
from torchgate.measure.workers.process import Echo, Worker, WorkerError
from torchgate.model.messages import Enter, Load, OpenDevice, Preload, PreloadLibraries
from torchgate.model.scripts import variables_for
from torchgate.model.targets import TPU_DEVICES, framework_of
from torchgate.model.workload import DEFAULT_TIMEOUT, Workload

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


@dataclass(frozen=True)
class Python:
    """How to start the Python that is measured."""

    command: Sequence[str]
    environ: Mapping[str, str]
    # Importing the probes ahead takes seconds, which a process that only times can save.
    probes: bool = True
    timeout: float = DEFAULT_TIMEOUT
    scratch: str = ""


class Launcher:
    def __init__(self, python: Python, checkout: Checkout, sibling: Launcher | None = None) -> None:
        """A `sibling` with the same Python lends its interpreter, so both share its bias."""
        self.python = python
        self.checkout = checkout
        self.sibling = sibling if sibling and sibling.python == python else None
        self.torch_is_own = False
        self.stages: dict[tuple[Any, ...], Worker | WorkerError] = {}
        self.libraries = Parents()
        self.files = Parents()
        self.lock = threading.RLock()
        self.platforms: dict[tuple[Env, str], str | WorkerError] = {}
        # By workload, the import statements that the processes which time it can inherit.
        self.ahead: dict[str, Imports] = {}
        # Names the checkout's code as it is now, for the caches of what it compiles to.
        self.code = uuid.uuid4().hex

    @property
    def shares_interpreter(self) -> bool:
        return self.sibling is not None and not self.sibling.torch_is_own

    def like(self, python: Python, sibling: Launcher | None = None) -> Launcher:
        other = Launcher(python, self.checkout, sibling)
        other.code = self.code
        return other

    def ready(self) -> None:
        """Raise the one failure that every file would share, such as a missing torch."""
        self._framework((), "cpu")

    def declared(self, file: str, echo: Echo | None = None) -> list[Workload]:
        text = (self.checkout.root / file).read_bytes().decode(errors="replace")
        framework, on_tpu = "xla" if "xla" in text else "cpu", "xla" in text or "tpu" in text
        with self.lock:
            return busy_tpu.retried(lambda: self._declared(file, framework, echo), on_tpu)

    def _declared(self, file: str, framework: str, echo: Echo | None) -> list[Workload]:
        broken = None
        try:
            self._framework((), framework)
        except WorkerError as error:
            broken, framework = error, "cpu"
        try:
            self.files.make_room()
            worker, workloads = self._load((), framework, file, (), echo)
            self.files.put(((), framework, file, ()), worker)
            return workloads
        except WorkerError as error:
            if broken and error.failure.kind == "needs-framework":
                raise broken from None
            raise

    def platform(self, device: str, env: Mapping[str, str]) -> str:
        """Open the device once in a throwaway process, so that its absence has one message."""
        key = tuple(sorted(env.items())), device

        def attempt() -> str:
            with self._framework(key[0], framework_of(device)).fork(self.checkout.root) as worker:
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

    def run(self, workload: Workload, action: Callable[[Worker], T], timed: bool = False) -> T:
        """Do something in a job, and again in another for as long as a TPU's chips are busy."""

        def attempt() -> T:
            with self.job(workload, timed) as worker:
                return action(worker)

        return busy_tpu.retried(attempt, workload.device in TPU_DEVICES)

    def job(self, workload: Workload, timed: bool = False) -> Worker:
        """A new process with cold caches. One that is `timed` inherits the imports in `ahead`."""
        env = tuple(sorted(workload.env.items()))
        with self.lock:
            ahead = self.ahead.get(workload.name, ()) if timed else ()
            worker = self.prepare(workload, ahead).fork(self.checkout.root)
        known = self.sibling.platforms | self.platforms if self.sibling else self.platforms
        worker.exits_cleanly = known.get((env, workload.device)) == "TPU"
        return worker

    def prepare(self, workload: Workload, ahead: Imports = ()) -> Worker:
        """The process with as many of the workload's imports done as it is safe to fork."""
        env, framework = tuple(sorted(workload.env.items())), framework_of(workload.device)
        if workload.script:
            imports = libraries.of_script(self.checkout.root, workload.script) + ahead
            return self._libraries(env, framework, imports, tuple(variables_for(workload).items()))
        if workload.pytest:
            return self._libraries(env, framework, ahead, ())
        key = env, framework, workload.file, ahead
        return self.files.get(key, lambda: self._load(*key)[0]) or self._before_file(*key)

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
        self, env: Env, framework: str, file: str, ahead: Imports, echo: Echo | None = None
    ) -> tuple[Worker | None, list[Workload]]:
        """A file that starts threads or a device on import is imported anew for each pass."""
        worker = self._before_file(env, framework, file, ahead).fork(self.checkout.root)
        try:
            reply = worker.call(Load(file), self.python.timeout, echo)
        except BaseException:
            worker.close()
            raise
        if not reply.forkable:
            worker.exits_cleanly = any(each.device in TPU_DEVICES for each in reply.workloads)
            worker.close()
        return worker if reply.forkable else None, list(reply.workloads)

    def _before_file(self, env: Env, framework: str, file: str, ahead: Imports) -> Worker:
        root = self.checkout.root
        return self._libraries(env, framework, libraries.of_file(root, root / file) + ahead, ())

    def _libraries(self, env: Env, framework: str, statements: Imports, variables: Env) -> Worker:
        parent = self._framework(env, framework)

        def start() -> Worker | None:
            with ExitStack() as cleanup, suppress(WorkerError):  # The file will fail the same way.
                worker = cleanup.enter_context(parent.fork(self.checkout.root))
                if worker.call(PreloadLibraries(statements, variables), self.python.timeout):
                    cleanup.pop_all()
                    return worker
            return None

        key = env, framework, statements, variables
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

    def _interpreter(self, env: Env) -> Worker:
        """Each `env` has its own, since torch and torch_xla read some variables on import."""
        if self.sibling:
            shared = self.sibling._interpreter(env)
            if self.shares_interpreter:
                return shared

        def prepare(worker: Worker) -> None:
            self._enter(worker)
            self.torch_is_own = self._preload(worker, "cpu")

        environ = {**self.python.environ, **dict(env)}
        return self._stage(
            (env,), lambda: Worker.start(self.python.command, environ, self.checkout.root), prepare
        )

    def _framework(self, env: Env, framework: str) -> Worker:
        root = self.checkout.root
        if framework != "cpu":
            return self._stage(
                (env, framework),
                lambda: self._framework(env, "cpu").fork(root),
                lambda worker: self._preload(worker, framework),
            )
        return self._stage((env, "cpu"), lambda: self._interpreter(env).fork(root), self._enter)

    def _enter(self, worker: Worker) -> None:
        own = self.checkout
        folders = str(own.root), str(own.top), str(own.other or "")
        request = Enter(*folders, own.src_first, self.python.scratch)
        worker.call(request, IMPORT_SECONDS)

    def _preload(self, worker: Worker, framework: str) -> bool:
        try:
            return worker.call(
                Preload(framework, str(self.checkout.top), self.python.probes), IMPORT_SECONDS
            )
        except WorkerError as error:
            if error.failure.advice:
                raise
            message = f"importing torch for {framework} {error.failure.message}"
            advice = "Install torch and torch_xla in matching versions."
            raise WorkerError(replace(error.failure, message=message, advice=advice)) from None
