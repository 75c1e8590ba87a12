"""Keeps a process ready to fork at each stage of import, for one Python and one checkout.

    interpreter (torch) ─▶ checkout ─▶ [torch_xla] ─▶ [libraries] ─▶ workload file ─▶ each pass

Only the last of these ever holds a device. Virtual GPUs share an interpreter of their own.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torchgate.measure.workers import frameworks
from torchgate.measure.workers.fork_parents import Parents
from torchgate.measure.workers.frameworks import TORCH, Framework
from torchgate.measure.workers.process import Worker, WorkerError
from torchgate.measure.workers.sandboxes import Sandboxes
from torchgate.model.messages import (
    Enter,
    Preload,
    PreloadLibraries,
    Variables,
    WatchedLines,
)
from torchgate.model.workload import DEFAULT_TIMEOUT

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


class ForkChain:
    def __init__(self, python: Python, checkout: Checkout, sibling: ForkChain | None) -> None:
        """A `sibling` with the same Python lends its interpreter, so both share its bias."""
        self.python = python
        self.checkout = checkout
        self.sibling = sibling if sibling and sibling.python == python else None
        self.sandboxes: Sandboxes = (
            sibling.sandboxes if sibling else Sandboxes(python.environ, python.scratch)
        )
        self.torch_is_own = False
        self.stages: dict[tuple[Any, ...], Worker | WorkerError] = {}
        self.libraries = Parents()

    @property
    def shares_interpreter(self) -> bool:
        return self.sibling is not None and not self.sibling.torch_is_own

    def close(self) -> None:
        self.libraries.close()
        for worker in reversed(self.stages.values()):
            if isinstance(worker, Worker):
                worker.close()
        self.stages.clear()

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
