"""`torchgate.record`: a snapshot from a loop that the user runs."""

from __future__ import annotations

import atexit
import json
import multiprocessing.util
import os
import subprocess
import sys
import time
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from types import FrameType, TracebackType
from urllib.parse import quote

from torchgate.model.messages import Pass
from torchgate.model.samples import timing_of
from torchgate.model.snapshot import SNAPSHOT_VERSION, Failure, Result, Snapshot
from torchgate.model.timings import Round
from torchgate.model.workload import check_count, check_name
from torchgate.worker import backends
from torchgate.worker.backends.rank import Rank
from torchgate.worker.lines import frames
from torchgate.worker.passes.core_waits import CoreWaits
from torchgate.worker.passes.downsampling import EvenSample
from torchgate.worker.passes.observer import Observer
from torchgate.worker.probes.xla.counter_lines import CounterLines
from torchgate.worker.process import environment, speed

MAX_READINGS = 64
MAX_SAMPLES = 32


def record(
    name: str,
    output: str | os.PathLike[str] | None = None,
    *,
    warmup: int = 2,
    device: str | None = None,
    variant: str = "",
    per_rank: bool = True,
) -> Recorder:
    """Record a loop as the workload `name`. Call `step()` at the end of each iteration.

    The snapshot goes to `output`, by default `snapshots/NAME.json`, with `.rankN` before the
    suffix where there are several ranks. It is written at the end of a `with` block, by `close()`,
    or else when the program ends. Nothing is synced, cleared or seeded.
    """
    check_name(name)
    check_count("warmup", warmup, 0)
    path = Path(output) if output else Path("snapshots", f"{quote(name, safe='[]=,')}.json")
    recorder = Recorder(name, path.absolute(), warmup, device, variant, per_rank)
    recorder.start(sys._getframe(1))
    return recorder


class Recorder:
    observer: Observer

    def __init__(
        self, name: str, path: Path, warmup: int, device: str | None, variant: str, per_rank: bool
    ) -> None:
        self.name = name
        self.path = path
        self.warmup = warmup
        self.device = device
        self.variant = variant
        self.per_rank = per_rank
        self.rank = Rank()
        self.running = False

    @property
    def steps(self) -> int:
        return self.observer.steps

    def __enter__(self) -> Recorder:
        self.start(sys._getframe(1))
        return self

    def start(self, caller: FrameType) -> None:
        """Or start afresh."""
        if self.running:
            self.observer.__exit__()
        self.running, self.pid = True, os.getpid()
        self.times: EvenSample[tuple[float, float, float]] = EvenSample(MAX_SAMPLES)
        frames.adopt(caller)
        self.at = frames.location((caller.f_code.co_filename, caller.f_lineno, ""))
        self.path.parent.mkdir(parents=True, exist_ok=True)
        # The device may not have started yet, and is known by the end of the first step.
        guess = backends.backend_for(self.device) if self.device else backends.in_use(True)
        self.observer = Observer(guess, Pass.RECORD, self.warmup, max_readings=MAX_READINGS)
        self.observer.__enter__().start()
        if not self.warmup:
            self._find_rank()
        self._begin(caller)

    def step(self) -> None:
        """Mark the end of one iteration."""
        if not self.running:
            return
        elapsed, observer = time.perf_counter() - self.began, self.observer
        steady = observer.step.steady
        if steady and not observer.slows_steps:
            wanted = self.times.wants_next
            waited = self.waits.since_last_call() if wanted else 0
            self.times.offer((elapsed, speed.reference() if wanted else 0, waited))
        if not self.steps:
            # After the framework's own handlers were registered, so that this one runs first.
            atexit.register(self._at_exit)
            # A child of multiprocessing may end without running those.
            multiprocessing.util.Finalize(None, self._at_exit, exitpriority=0)
        if not self.steps and self.warmup:
            self._find_device()
        # Ranks that share their counters read them together, and only twice.
        observer.end(read=not (steady and self.rank.threads > 1))
        self._begin(sys._getframe(1))

    def close(self) -> None:
        """End the recording, and write its snapshot."""
        self.__exit__(None, None, None)

    def _at_exit(self) -> None:
        if self.running and os.getpid() == self.pid:
            self.rank.leave(self.name)  # The other ranks' threads have ended.
            self.__exit__(None, sys.exc_info()[1] or getattr(sys, "last_value", None), None)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if not self.running:
            return
        self.running = False
        failed = error is not None and not (isinstance(error, SystemExit) and not error.code)
        try:
            if not self.steps and self.warmup:
                self._find_device()
            if failed or self.steps <= self.warmup:
                self.rank.leave(self.name)
            elif self.rank.threads > 1:
                with self.rank.together(self.name):
                    self.observer.read()
            result = self._result(error if failed else None)
        finally:
            self.observer.__exit__()
        self._write(result)

    def _find_device(self) -> None:
        if not self.device:
            self.observer.use(backends.in_use())
        self._find_rank()

    def _find_rank(self) -> None:
        if self.per_rank:
            self.rank = self.observer.backend.rank()
        if self.rank.threads > 1:
            self.observer.drop(CounterLines)

    def _begin(self, caller: FrameType) -> None:
        meeting = self.steps == self.warmup and self.rank.threads > 1
        with self.rank.together(self.name) if meeting else nullcontext():
            self.observer.begin(caller)
        if self.times.wants_next:
            self.waits = CoreWaits()
        self.began = time.perf_counter()

    def _result(self, error: BaseException | None) -> Result:
        backend, rank = self.observer.backend, self.rank
        result = Result(
            self.name, backend.target(self.variant), self.at, "record", rank.index, rank.count
        )
        if error is not None:
            return replace(result, error=Failure(f"raised {error!r:.300} in step {self.steps + 1}"))
        if self.steps <= self.warmup:
            message = (
                f"recorded {self.steps} steps, but needs more than its warm-up of {self.warmup}"
            )
            return replace(result, error=Failure(message, "Call step() once in each iteration."))
        series = list(zip(*self.times.items, strict=True))
        return replace(
            self.observer.finish(result),
            environment=environment.describe(*backend.identity(), indirect=False),
            timing=timing_of([Round(*series)]) if series else None,
        )

    def _write(self, result: Result) -> None:
        path = self.path
        if result.ranks > 1:
            path = path.with_name(f"{path.stem}.rank{result.rank}{path.suffix}")
        snapshot = Snapshot(SNAPSHOT_VERSION, (result,), _commit(), environment=result.environment)
        temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp")
        text = json.dumps(snapshot, default=vars, ensure_ascii=False)
        temporary.write_text(text + "\n", encoding="utf-8", errors="replace")
        temporary.replace(path)


def _commit() -> str:
    with suppress(OSError):
        command = ["git", "rev-parse", "--verify", "--quiet", "HEAD"]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()
    return ""
