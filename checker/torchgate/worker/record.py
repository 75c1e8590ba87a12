"""`torchgate.record`: a snapshot from a loop that the user runs."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from pathlib import Path
from types import FrameType, TracebackType
from urllib.parse import quote

import torch

from torchgate.model.counts import CACHED_GRAPH_RUNS, FROM_METRICS, Reading
from torchgate.model.samples import timing_of
from torchgate.model.snapshot import SNAPSHOT_VERSION, Failure, Result, Round, Snapshot
from torchgate.model.workload import check_count, check_name
from torchgate.worker import environment, frames, ranks, timer
from torchgate.worker.device import Device
from torchgate.worker.meter import Meter
from torchgate.worker.probes.ledger import Ledger
from torchgate.worker.probes.lines import Lines
from torchgate.worker.probes.reads import Reads
from torchgate.worker.thinning import Thinned

MAX_ENTRIES = 64
MAX_SAMPLES = 32
# Source lines are followed for this many steady steps, which are then not timed.
LOCATED_STEPS = 8
# These move on the device's thread, after the step that caused them has returned.
_LATE = ("ExecuteComputation", "ExecuteReplicated", "CreateDataHandles")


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
    suffix where there are several ranks. Nothing is synced, cleared or seeded.
    """
    check_name(name)
    check_count("warmup", warmup, 0)
    path = Path(output) if output else Path("snapshots", f"{quote(name, safe='[]=,')}.json")
    return Recorder(name, path.absolute(), warmup, device, variant, per_rank)


class Recorder:
    def __init__(
        self, name: str, path: Path, warmup: int, device: str | None, variant: str, per_rank: bool
    ) -> None:
        self.name = name
        self.path = path
        self.warmup = warmup
        self.device = device or ""
        self.variant = variant
        self.per_rank = per_rank
        self.rank = ranks.Rank()
        self.steps = 0
        self.cleanup = ExitStack()
        self.ledger = Ledger()
        self.lines: Lines | None = None
        self.reads: Reads | None = None
        self.early: Thinned[Reading] = Thinned(MAX_ENTRIES)
        self.steady: Thinned[Reading] = Thinned(MAX_ENTRIES)
        self.times: Thinned[tuple[float, float]] = Thinned(MAX_SAMPLES)

    def __enter__(self) -> Recorder:
        caller = sys._getframe(1)
        frames.adopt(caller)
        self.at = frames.location((caller.f_code.co_filename, caller.f_lineno, ""))
        self.path.parent.mkdir(parents=True, exist_ok=True)
        # The device may not have started yet, and is settled by the end of the first step.
        guess = self.device or ("xla" if "torch_xla" in sys.modules else ranks.device_in_use())
        self.meter = Meter(guess, self.cleanup, every_metric=False)
        self.last = self._read()
        self.early.offer(self.last)
        if not self.warmup:
            self._settle(guess)
            self._start_steady(caller)
        self.began = time.perf_counter()
        return self

    def step(self) -> None:
        """Mark the end of one iteration."""
        elapsed = time.perf_counter() - self.began
        self.steps += 1
        if self.steps == 1 and self.warmup:
            self._settle(ranks.device_in_use())
        if self.steps < self.warmup:
            self.early.offer(self._read())
        elif self.steps == self.warmup:
            self._start_steady(sys._getframe(1))
        else:
            self._steady_step(elapsed)
        self.began = time.perf_counter()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        failed = error is not None and not (isinstance(error, SystemExit) and not error.code)
        with self.cleanup:
            if self.lines:
                self.lines.stop()
            if not self.device:
                self._settle(ranks.device_in_use())
            if failed or self.steps <= self.warmup:
                self.rank.leave(self.name)
            elif self.rank.threads > 1:
                self.last = self._read_together()
        self._write(self._result(error if failed else None))

    def _settle(self, device: str) -> None:
        self.device = self.device or device
        if self.device != "xla" and self.meter.xla:
            self.meter.xla = None
            self.early.items[0] = self._read()
        if self.per_rank:
            self.rank = ranks.current(self.device)

    def _start_steady(self, caller: FrameType) -> None:
        self.meter.start_steady()
        guard, counters = self.meter.guard, self.meter.xla
        if self.device != "xla":
            self.reads = guard(
                "host_syncs", Reads, self.device, self.ledger, self.cleanup, torch.compiler.disable
            )
        self.last = self._read_together() if self.rank.threads > 1 else self._read()
        if self.warmup:
            self.early.items.append(replace(self.last, counts=self._before_reads(self.last)))
        self.steady.offer(self.last)
        if self.reads:
            self.reads.active = True
        elif counters and self.rank.threads == 1:
            fallbacks = counters.executed_fallbacks
            self.lines = Lines(
                counters, self.ledger, FROM_METRICS, fallbacks, torch.compiler.disable
            )
            guard("lines", self.lines.start, caller)

    def _before_reads(self, reading: Reading) -> dict[str, float]:
        """Host syncs on an eager device are counted from the steady steps on."""
        return {n: v for n, v in reading.counts.items() if not (self.reads and n == "host_syncs")}

    def _steady_step(self, elapsed: float) -> None:
        if self.rank.threads == 1:
            self.last = self._read()
            self.steady.offer(self.last)
        if self.lines and self.lines.active:
            if self.steps == self.warmup + LOCATED_STEPS:
                self.lines.stop()
        else:
            self.times.offer((elapsed, timer.reference() if self.times.wants_next else 0))

    def _read(self) -> Reading:
        reading = self.meter.read()
        if self.meter.xla:
            for name in _LATE:
                reading.counters.pop(name, None)
            lazy = sum(
                reading.counters.get(name, 0) for name in ("CachedCompile", "UncachedCompile")
            )
            reading.counts["executions"] = lazy + reading.metrics.get(CACHED_GRAPH_RUNS, (0, 0))[0]
        if self.reads:
            reading.counts["host_syncs"] = self.reads.totals["host_syncs"]
        return reading

    def _read_together(self) -> Reading:
        self.rank.meet(self.name)
        reading = self._read()
        self.rank.meet(self.name)
        return reading

    def _result(self, error: BaseException | None) -> Result:
        device = Device(self.device)
        result = Result(
            self.name,
            device.target(self.variant),
            self.at,
            "record",
            self.rank.index,
            self.rank.count,
        )
        if error is not None:
            return replace(result, error=Failure(f"raised {error!r:.300} in step {self.steps + 1}"))
        if self.steps <= self.warmup:
            message = (
                f"recorded {self.steps} steps, but needs more than its warm-up of {self.warmup}"
            )
            return replace(result, error=Failure(message, "Call step() once in each iteration."))
        steps, readings = self.steps - self.warmup, self.steady.items
        if readings[-1] is not self.last:
            readings.append(self.last)
        span = steps if self.rank.threads > 1 else self.steady.stride
        result = self.meter.fill(result, self.early.items, readings, steps, span)
        samples, references = zip(*self.times.items, strict=True) if self.times.items else ((), ())
        return replace(
            result,
            warmup=replace(result.warmup, steps=self.warmup, span=self.early.stride),
            environment=environment.describe(*device.kind_and_count(), indirect=False),
            sites=self.ledger.sites(steps),
            timing=timing_of([Round(samples, references)]) if samples else None,
        )

    def _write(self, result: Result) -> None:
        path = self.path
        if result.ranks > 1:
            path = path.with_name(f"{path.stem}.rank{result.rank}{path.suffix}")
        snapshot = Snapshot(SNAPSHOT_VERSION, (result,), _commit(), environment=result.environment)
        temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp")
        temporary.write_text(json.dumps(asdict(snapshot)) + "\n", encoding="utf-8")
        temporary.replace(path)


def _commit() -> str:
    with suppress(OSError):
        command = ["git", "rev-parse", "--verify", "--quiet", "HEAD"]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()
    return ""
