"""Turns the virtual GPU's log into events, each with the line that is to blame."""

from __future__ import annotations

from collections import defaultdict

from torchgate.trace.stacks import Stack
from torchgate.virtual.cuda.records import Kind, Record
from torchgate.worker.probes.common.dispatch import Dispatch
from torchgate.worker.probes.events import CudaCalls, Op
from torchgate.worker.probes.probe import Probe, Step
from torchgate.worker.simulate.gpu.native import gpu


class Log(Probe):
    """Only the rare kinds of record get their own lines, since finding one takes time."""

    name = "cuda"
    located: tuple[Kind, ...] = (Kind.UPLOAD, Kind.DOWNLOAD, Kind.SYNC, Kind.SEARCH, Kind.RELEASE)

    def start(self) -> None:
        gpu().read_log(())  # What came before is none of this observer's.
        gpu().reader = self._read
        self.cleanup.callback(setattr, gpu(), "reader", None)
        self.cleanup.callback(gpu().locate, (), ())
        gpu().locate(self.located, self.located)

    def start_steady(self) -> None:
        gpu().read_log(())

    def before_sync(self) -> None:
        gpu().read_log(())

    def _read(self, stack: Stack, records: list[Record], with_captured: list[Record]) -> None:
        by_kind: dict[int, list[Record]] = defaultdict(list)
        for record in records:
            by_kind[record[0]].append(record)
        self.observer.emit(CudaCalls(stack, records, by_kind, with_captured))


class TracedLog(Log):
    """In a traced step, each kernel and each allocation gets the line of its op."""

    needs = (Dispatch,)
    located = ()

    def begin(self, step: Step) -> None:
        if step.index >= self.observer.hints.first_traced:
            gpu().locate([Kind.KERNEL], ())
            gpu().most_located.value = 0

    def after_op(self, op: Op) -> None:
        gpu().read_log(op.stack)
