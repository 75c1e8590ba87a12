"""The intrusive probes together. They run in a process of their own, never counted or timed."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch

from torchgate.model.baseline import Number
from torchgate.model.counts import FROM_METRICS, Reading, window
from torchgate.model.snapshot import Clue, Result
from torchgate.model.workload import Workload
from torchgate.worker import frames
from torchgate.worker.device import Device
from torchgate.worker.guard import Guard, wrap
from torchgate.worker.probes.divergence import Divergence
from torchgate.worker.probes.flops import flops_of
from torchgate.worker.probes.graphs import Graphs
from torchgate.worker.probes.ledger import Ledger
from torchgate.worker.probes.lines import Lines
from torchgate.worker.probes.memory import Memory
from torchgate.worker.probes.op import Op
from torchgate.worker.probes.reads import Reads
from torchgate.worker.probes.work import Work
from torchgate.worker.probes.xla_counters import XlaCounters


@dataclass(frozen=True)
class Hints:
    """What the counting pass found, and so what is worth following."""

    compiled: bool
    watched: Sequence[str]
    compiling_steps: Sequence[int]

    @staticmethod
    def of(result: Result, compiled: bool) -> Hints:
        counts = result.steady.counts
        moved = [name for name in FROM_METRICS if name != "compiles" and any(counts.get(name, ()))]
        compiles = enumerate(counts.get("compiles", ()), result.warmup.steps)
        return Hints(compiled, [*moved, *result.steady.fallback_ops], [n for n, c in compiles if c])


class Tracer:
    def __init__(self, device: Device, workload: Workload, hints: Hints, scratch: str) -> None:
        self.device = device.type
        self.lazy = device.type == "xla"
        self.workload = workload
        self.hints = hints
        self.guard = Guard()
        self.ledger = Ledger()
        self.step = -1
        self.graphs = Graphs(scratch, self.ledger) if self.lazy else None
        self.following_graphs = self.following_ops = False
        self.work = Work(self.device, self.ledger, hints.compiled)
        self.divergence = Divergence(self.device, hints.compiling_steps, self.work.origin)
        self.memory = None if self.lazy else Memory(self.device)
        self.lines: Lines | None = None
        self.reads: Reads | None = None
        self.readings: list[Reading] = []
        self.disabled_compiles: dict[frames.Stack, None] = {}
        self.reset_dispatch: Callable[[], None] = lambda: None

    def passes(self) -> Iterator[ExitStack]:
        """Ops can only be seen with torch.compile off, which would change XLA's graphs."""
        apart = self.lazy and self.hints.compiled
        if apart:
            self.following_graphs = True
            yield ExitStack()
        self.following_graphs = self.lazy and not apart
        self.work.step = -1
        observers = ExitStack()
        self.guard("ops", self._observe_ops, observers)
        self.following_ops = self.guard.works("ops")
        yield observers

    def begin(self, step: int) -> None:
        if step == 0:
            self._collect_graphs(steady=False)
        self.step = self.work.step = step
        self.work.steady = step >= self.workload.warmup
        if not self.following_ops:
            return
        self.reset_dispatch()
        self.divergence.begin(step)
        if self.memory and step == self.workload.warmup:
            self.memory.start_steady()
        if self.reads and self.work.steady:
            self.reads.active = True
            self.readings = self.readings or [Reading(self.reads.counts())]
        if self.lines and self.work.steady:
            self.guard("lines", self.lines.start)

    def before_sync(self) -> None:
        if self.lines:
            self.guard("lines", self.lines.stop)
        if self.following_ops and self.lazy and self.work.steady:
            self.guard("ops", self.work.charge_outputs)

    def end(self) -> None:
        self._collect_graphs(self.work.steady)
        if self.following_ops:
            constants = self.graphs.constants if self.graphs else Counter()
            self.guard("recompiles", self.divergence.end, self.step, constants)
        if self.reads and self.work.steady:
            self.reads.active = False
            self.readings.append(Reading(self.reads.counts()))
        self.work.steady = False

    def result(self) -> Result:
        steps = self.workload.steps
        cost: dict[str, Number] = {}
        if self.graphs:
            cost |= self.guard("graphs", self.graphs.cost, steps) or {}
        if self.guard.works("ops"):
            cost["traced_ops" if self.lazy else "dispatched_ops"] = self.work.totals["ops"] / steps
            cost["compiled_ops"] = self.work.totals["compiled_ops"] / steps
            if not self.lazy and self.guard.works("flops"):
                cost |= {name: total / steps for name, total in self.work.flops.items()}
            if self.memory and self.guard.works("memory"):
                cost["peak_memory"] = self.memory.charge(self.ledger)
            self.guard("source", self.work.relate_lines)
        counted = self.readings and self.guard.works("ops") and self.guard.works("host_syncs")
        disabled = [
            Clue("compiled_ops", "torch.compile is disabled here.", frames.locations(stack)[:1])
            for stack in self.disabled_compiles
        ]
        return Result(
            self.workload.name,
            "",
            steady=window(self.readings if counted else [Reading()], ()),
            cost={name: round(value, 2) for name, value in sorted(cost.items())},
            graphs=self.graphs.hashes() if self.graphs else (),
            sites=self.ledger.sites(steps),
            clues=(*self.divergence.clues.values(), *disabled),
            unavailable=self.guard.unavailable,
        )

    def _collect_graphs(self, steady: bool) -> None:
        if self.graphs:
            self.guard("graphs", self.graphs.collect, steady and self.following_graphs)

    def _observe_ops(self, observers: ExitStack) -> None:
        from torchgate.worker.probes.dispatch import Dispatch

        mode = Dispatch(self._before_op, self._after_op, decompose=not self.lazy)
        self.reset_dispatch = mode.forward.clear
        if self.hints.compiled:
            observers.enter_context(torch.compiler.set_stance("force_eager"))
        wrap(observers, torch, "compile", self._on_compile)
        if self.lazy:
            wrap(observers, torch, "einsum", lambda f, *a: mode.observe(f, "aten::einsum", a, {}))
            if self.hints.watched and (counters := self.guard("lines", XlaCounters, observers)):
                counters.fallbacks.update(name for name in self.hints.watched if "::" in name)
                self.lines = Lines(counters, self.ledger, self.hints.watched)
        else:
            self.reads = self.guard("host_syncs", Reads, self.device, self.ledger, observers)
        observers.enter_context(mode)

    def _on_compile(self, compile: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("disable"):
            self.disabled_compiles[frames.user_stack(sys._getframe())] = None
        return compile(*args, **kwargs)

    def _before_op(self) -> None:
        if self.lines:
            self.guard("lines", self.lines.charge)

    def _after_op(self, op: Op) -> None:
        if self.lines:
            self.guard("lines", self.lines.charge, op.stack)
        self.guard("recompiles", self.divergence.on_op, op)
        self.guard("ops", self.work.on_op, op)
        if self.work.steady:
            self.work.on_flops(op, self.guard("flops", flops_of, op) or 0)
        if self.memory:
            self.guard("memory", self.memory.on_op, op)
        if self.reads:
            self.guard("host_syncs", self.reads.on_op, op)
