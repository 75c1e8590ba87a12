"""One side of a measurement: a Python and a checkout, with forks ready at each stage of import.

    interpreter (torch) ─▶ checkout ─▶ [torch_xla] ─▶ workload file ─▶ one process for each pass

Only the last of these ever holds a device.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from torchgate.measure.process import Echo, Worker, WorkerError
from torchgate.model.workload import DEFAULT_TIMEOUT, Workload

Env = tuple[tuple[str, str], ...]
IMPORT_SECONDS = 1800
MAX_OPEN_FILES = 12


@dataclass(frozen=True)
class Checkout:
    """`root` is the project, `top` its repository, and `other` a repository to stay out of."""

    root: Path
    top: Path
    other: Path | None = None
    src_first: bool = False

    def arguments(self) -> dict[str, Any]:
        folders = {"root": self.root, "top": self.top, "other": self.other or ""}
        return {name: str(path) for name, path in folders.items()} | {"src_first": self.src_first}


@dataclass(frozen=True)
class Launch:
    command: Sequence[str]
    environ: Mapping[str, str]
    # Importing the probes ahead takes seconds, which a process that only times can save.
    probes: bool = True
    timeout: float = DEFAULT_TIMEOUT


class Side:
    def __init__(self, launch: Launch, checkout: Checkout, sibling: Side | None = None) -> None:
        """A `sibling` with the same launch lends its interpreter, so both share its bias."""
        self.launch = launch
        self.checkout = checkout
        self.sibling = sibling if sibling and sibling.launch == launch else None
        self.torch_is_own = False
        self.stages: dict[tuple[Any, ...], Worker | WorkerError] = {}
        self.files: dict[tuple[Env, bool, str], Worker | None] = {}
        self.platforms: dict[tuple[Env, str], str | WorkerError] = {}

    @property
    def shares_interpreter(self) -> bool:
        return self.sibling is not None and not self.sibling.torch_is_own

    def like(self, launch: Launch, sibling: Side | None = None) -> Side:
        return Side(launch, self.checkout, sibling)

    def ready(self) -> None:
        """Raise the one failure that every file would share, such as a missing torch."""
        self._framework((), xla=False)

    def declared(self, file: str, echo: Echo | None = None) -> list[Workload]:
        mentions_xla = b"xla" in (self.checkout.root / file).read_bytes()
        broken = None
        try:
            self._framework((), mentions_xla)
        except WorkerError as error:
            broken, mentions_xla = error, False
        try:
            return self._load((), mentions_xla, file, echo)
        except WorkerError as error:
            if broken and ("torch_xla" in error.failure.detail or "_XLAC" in error.failure.message):
                raise broken from None
            raise

    def platform(self, device: str, env: Mapping[str, str]) -> str:
        """Open the device once in a throwaway process, so that its absence has one message."""
        key = tuple(sorted(env.items())), device
        if key not in self.platforms:
            try:
                with self._framework(key[0], device == "xla").fork(self.checkout.root) as worker:
                    self.platforms[key] = worker.call("describe", IMPORT_SECONDS, type=device)[
                        "platform"
                    ]
            except WorkerError as error:
                self.platforms[key] = error
        if isinstance(found := self.platforms[key], WorkerError):
            raise found
        return found

    def job(self, workload: Workload) -> Worker:
        """A new process with cold caches."""
        return self.prepare(workload).fork(self.checkout.root)

    def prepare(self, workload: Workload) -> Worker:
        """The process with as many of the workload's imports done as it is safe to fork."""
        env, xla = tuple(sorted(workload.env.items())), workload.device == "xla"
        key = env, xla, workload.file
        parent = self.files.get(key)
        if not workload.pytest and (
            key not in self.files or (parent and parent.status is not None)
        ):
            self._load(*key)
        return self.files.get(key) or self._framework(env, xla)

    def close(self) -> None:
        for worker in reversed([*self.stages.values(), *self.files.values()]):
            if isinstance(worker, Worker):
                worker.close()
        self.stages.clear()
        self.files.clear()

    def __enter__(self) -> Side:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _load(self, env: Env, xla: bool, file: str, echo: Echo | None = None) -> list[Workload]:
        while len(self.files) >= MAX_OPEN_FILES:
            if oldest := self.files.pop(next(iter(self.files))):
                oldest.close()
        worker = self._framework(env, xla).fork(self.checkout.root)
        try:
            reply = worker.call("load", self.launch.timeout, echo, file=file)
        except BaseException:
            worker.close()
            raise
        # A file that starts threads or a device on import is imported anew for each pass.
        self.files[env, xla, file] = worker if reply["forkable"] else None
        if not reply["forkable"]:
            worker.close()
        return msgspec.convert(reply["workloads"], list[Workload])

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
            self.torch_is_own = self._preload(worker, "torch")

        environ = {**self.launch.environ, **dict(env)}
        return self._stage(
            (env,), lambda: Worker.start(self.launch.command, environ, self.checkout.root), prepare
        )

    def _framework(self, env: Env, xla: bool) -> Worker:
        root = self.checkout.root
        if xla:
            return self._stage(
                (env, True),
                lambda: self._framework(env, False).fork(root),
                lambda worker: self._preload(worker, "torch_xla"),
            )
        return self._stage((env, False), lambda: self._interpreter(env).fork(root), self._enter)

    def _enter(self, worker: Worker) -> None:
        worker.call("enter", IMPORT_SECONDS, **self.checkout.arguments())

    def _preload(self, worker: Worker, package: str) -> bool:
        top, probes = str(self.checkout.top), self.launch.probes
        try:
            reply = worker.call("preload", IMPORT_SECONDS, package=package, top=top, probes=probes)
        except WorkerError as error:
            if error.failure.advice:
                raise
            message = f"importing {package} {error.failure.message}"
            advice = "Install torch and torch_xla in matching versions."
            raise WorkerError(replace(error.failure, message=message, advice=advice)) from None
        return bool(reply["own"])


def request(workload: Workload) -> dict[str, Any]:
    return {"workload": asdict(workload)}
