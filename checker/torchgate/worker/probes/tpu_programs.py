"""Follows the programs that run on the virtual TPU."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from torchgate.virtual import environ
from torchgate.virtual.journal import Execution, Program
from torchgate.worker import virtual_tpu
from torchgate.worker.frames import Stack
from torchgate.worker.op import Op
from torchgate.worker.probes.probe import Probe, Step


@dataclass(frozen=True)
class Run:
    """A program, with the line that launched it if it is a single op."""

    program: Program
    launched_at: Stack = ()

    def stack_of(self, op_name: str) -> Stack:
        return self.launched_at or virtual_tpu.current().stack_of(self.program, op_name)


class Programs(Probe):
    name = "programs"

    def start(self) -> None:
        self.tpu = virtual_tpu.current()
        self.steady: Counter[Run] = Counter()
        # The most that was needed on one device, with the run that needed it.
        self.peak: tuple[int, Run | None] = 0, None
        self.startup_peak = 0
        # A program that no chip holds has no compiled form, so what follows it means nothing.
        self.broke_down = False

    def start_steady(self) -> None:
        self.collect(steady=False)
        self.tpu.journal.reset_most_live()

    def end(self, step: Step) -> None:
        self.collect(step.steady)

    def collect(self, steady: bool, launched_at: Stack = ()) -> None:
        for event in self.tpu.journal.drain():
            if not isinstance(event, Execution) or self.broke_down:
                continue
            run = Run(event.program, launched_at)
            self.broke_down = event.program.basis == "signature"
            if steady or self.broke_down:
                self.steady[run] += 1
                self.peak = max(self.peak, (event.peak, run), key=lambda peak: peak[0])
            else:
                self.startup_peak = max(self.startup_peak, event.peak)


class EagerPrograms(Programs):
    """TorchTPU runs one program for each op, and shares it between the lines that call that op."""

    def after_op(self, op: Op) -> None:
        self.collect(self.watch.step.steady, op.stack)


class Uncompiled(Probe):
    """With torch.compile turned off, the graphs are not the real ones, nor worth compiling."""

    name = "programs"

    def begin(self, step: Step) -> None:
        if not step.index:
            self.cleanup.enter_context(environ.without_compiling())
