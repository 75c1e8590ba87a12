"""Keeps a run's trace, and writes it to its file after each step."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from threading import RLock
from typing import Any, ClassVar, NamedTuple

from torchgate.model.messages import TRACE_FILE
from torchgate.trace import files
from torchgate.trace.entries import CompiledCall, Entry, Op
from torchgate.trace.stacks import Stack, details
from torchgate.trace.trace import Trace
from torchgate.worker.lines import source
from torchgate.worker.lines.places import Places
from torchgate.worker.probes.probe import Probe, Step


class Recorder(Probe):
    """It comes first, so that the other probes find their step in the trace when it ends."""

    name = "recorder"
    serves_phases = True
    # So many entries take little time to record, beside that of adding up their work.
    FEW_ENTRIES: ClassVar[int] = 32

    def start(self) -> None:
        self.trace = Trace(self.observer.device, lines=self.observer.lines)
        self.numbers: dict[Entry, int] = {}
        # A storage can be freed in any thread, and in the middle of another addition.
        self.lock = RLock()
        path = os.path.join(self.observer.scratch, TRACE_FILE)
        self.writer = files.Writer(self.cleanup.enter_context(open(path, "wb")))  # noqa: SIM115
        self.began = self.described = 0

    def number(self, entry: Entry) -> int:
        with self.lock:
            if (number := self.numbers.get(entry)) is None:
                self.trace.entries.append(entry)
                number = self.numbers[entry] = len(self.trace.entries) - 1
        return number

    def add(self, entry: Entry) -> None:
        self.trace.order.append(self.number(entry))

    def mark(self) -> int:
        """The position at which a step or a phase begins or ends now."""
        return len(self.trace.order)

    def backlog(self, position: int) -> int:
        """About how many entries have come since a position. Asking is cheap."""
        return len(self.trace.order) - position

    def begin(self, step: Step) -> None:
        self.began = self.mark()

    def end(self, step: Step) -> None:
        self.trace.steps.append(range(self.began, self.mark()))
        if step.steady:
            self.trace.steady = range(self.observer.warmup, len(self.trace.steps))
            self.write()

    def write(self, with_lines: bool = False) -> None:
        lines = self.trace.lines
        with self.lock:
            self.describe_stacks((*lines.shares, *lines.python_calls) if with_lines else ())
            self.writer.write(self.trace, with_lines)

    def describe_stacks(self, more: Iterable[Stack] = ()) -> None:
        """Add the source of their frames, and of those of the new entries."""
        trace, new = self.trace, self.trace.entries[self.described :]
        self.described += len(new)
        for stack in {*_stacks(new), *more}:
            for frame in (*stack, *filter(None, details(stack)[:1])):
                if frame not in trace.sources:
                    trace.sources[frame] = source.describe(frame)


def _stacks(entries: Iterable[Entry]) -> Iterator[Stack]:
    for entry in entries:
        yield entry.stack
        if isinstance(entry, Op):
            yield from (each.stack for each in entry.origins if each)
        elif isinstance(entry, CompiledCall):
            yield from (stack for _, fused in entry.kernels for stack in fused)
            yield from (op.stack for op in entry.ops)


class Ops(Probe):
    """Sees every op, in Python or in native code."""

    name = "ops"
    serves_phases = True
    places: Places

    def stack_of_node(self, number: int) -> Stack:
        """Of the op that made one of the main thread's autograd nodes."""
        raise NotImplementedError


class Held(NamedTuple):
    """A storage on the device."""

    key: int
    stack: Stack
    size: int
    step: int


class Storages(Probe):
    """Adds the device's allocations to the trace."""

    name = "storages"

    def of(self, tensor: Any) -> Held | None:
        raise NotImplementedError
