"""Counts one run of a phase, and says how long that is expected to take here."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace

from torchgate.model.fields import Number
from torchgate.model.messages import Hints
from torchgate.model.phases import FIGURES, as_phase
from torchgate.model.snapshot import Location, Result
from torchgate.model.summary import family, figures_of, summarise
from torchgate.model.targets import runs_on_the_cpu
from torchgate.model.units import amount
from torchgate.model.workload import Workload
from torchgate.worker.backends import Backend
from torchgate.worker.errors import UserError
from torchgate.worker.passes.observer import Observer
from torchgate.worker.probes.common.recorder import Recorder
from torchgate.worker.probes.cuda.stalls import Transfers
from torchgate.worker.probes.probe import Pass
from torchgate.worker.probes.xla.xla_counters import CounterSource

MAX_LINES = 3
# A virtual chip's checkpoint would take real memory and disk.
MAX_CHECKPOINT = 4 << 30
# Round figures for a small runner, in seconds. Budgets are spent by counts, so that two runs of
# the same code stop at the same point.
_COUNTED_OP, _PLAIN_OP, _CALL, _COMPILE = 200e-6, 30e-6, 2e-6, 0.2
_FLOP_ON_A_CPU, _FLOP_ON_A_CHIP = 2e-11, 1e-13


class Pace:
    def __init__(self, workload: Workload, backend: Backend) -> None:
        has_data = not (workload.chip or workload.shapes_only)
        on_a_cpu = runs_on_the_cpu(backend.target())
        self.flop = has_data * (_FLOP_ON_A_CPU if on_a_cpu else _FLOP_ON_A_CHIP)

    def uncounted(self, cost: Mapping[str, Number], calls: Number = 0) -> float:
        return cost.get("ops", 0) * _PLAIN_OP + cost.get("flops", 0) * self.flop + calls * _CALL


class _Checked(Observer):
    check: Callable[[], None]

    def before_op(self) -> None:
        self.check()
        super().before_op()


class Meter:
    def __init__(
        self,
        workload: Workload,
        backend: Backend,
        pace: Pace,
        left: float,
        stop: Callable[[str], None],
    ) -> None:
        """`stop` gets the reason once it has used the seconds that are `left`."""
        self.pace, self.left, self.stop = pace, left, stop
        backend.wait()
        hints = Hints(shapes_only=workload.shapes_only, first_traced=0)
        self.cleanup = ExitStack()
        self.observer = _Checked(backend, Pass.PHASE, 0, hints)
        self.observer.check = self._check
        self.cleanup.enter_context(self.observer)
        self.transfers = self.observer.find(Transfers)
        self.recorder = self.observer.find(Recorder)
        self.counters = self.observer.find(CounterSource)
        self.compiled = self._compiles()
        self.observer.start()
        self.observer.begin()

    def seconds(self) -> float:
        ops, flops = (self.recorder.ops, self.recorder.flops) if self.recorder else (0, 0)
        compiles = self._compiles() - self.compiled
        return ops * _COUNTED_OP + flops * self.pace.flop + compiles * _COMPILE

    def finish(self) -> Result:
        with self.cleanup:
            self.observer.returned()
            self.observer.before_sync()
            self.observer.backend.wait()
            self.observer.end()
            result = self.observer.finish(Result("", ""))
        for probe, reason in result.unavailable.items():
            raise UserError(f"could not be counted, since the {probe} probe failed: {reason}")
        return result

    def _check(self) -> None:
        if self.seconds() > self.left:
            self.stop("it takes more than phase_budget")
        if self.transfers and self.transfers.totals["bytes_from_device"] > MAX_CHECKPOINT:
            self.stop(f"it reads more than {amount(MAX_CHECKPOINT, 'bytes')} from the chip")

    def _compiles(self) -> int:
        return self.counters.counter("UncachedCompile") if self.counters else 0


def cost_of(result: Result) -> Counter[str]:
    cost = as_phase(figures_of(summarise(result), {}))
    return Counter(cost) if cost.get("ops") or cost.get("host_syncs") else Counter()


def costly_lines(result: Result) -> tuple[Location, ...]:
    """For each figure, the innermost line that has most of it."""
    places: dict[Location, None] = {}
    for name in ("flops", "host_syncs", "ops"):
        shares = [
            (sum(n for k, n in (site.own or site.figures).items() if family(k) == name), site.at)
            for site in result.sites
            if not site.depth
        ]
        share, at = max(shares, key=lambda each: each[0], default=(0, None))
        if share and at and all((at.file, at.line) != (p.file, p.line) for p in places):
            places[replace(at, note=f"most {FIGURES[name][0]} at")] = None
    return tuple(places)[:MAX_LINES]
