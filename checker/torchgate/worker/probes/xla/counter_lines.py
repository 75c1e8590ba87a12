"""Charges XLA's syncs, transfers and fallbacks to the line during which their counters moved."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from types import FrameType
from typing import Any

from torchgate.analysis.base import Measured
from torchgate.model.counts import FROM_METRICS
from torchgate.model.fields import Number
from torchgate.model.names import HOST_READ_OP
from torchgate.model.snapshot import Overhead
from torchgate.trace.lines import Naming
from torchgate.trace.stacks import Stack
from torchgate.worker.lines import frames
from torchgate.worker.lines.following import Listener, listening
from torchgate.worker.probes.events import Op
from torchgate.worker.probes.probe import Probe, Step
from torchgate.worker.probes.xla.xla_counters import LAUNCHES, CounterSource

# A recording follows the lines for this many steady steps, which are then not timed.
RECORDED_STEPS = 8
_TRAFFIC = tuple(name for name in FROM_METRICS if name != "compiles")


class CounterLines(Probe):
    """Where ops are seen too, it also learns what each fallback and sync itself moves."""

    name = "lines"
    needs = (CounterSource,)

    def start(self) -> None:
        self.counters = self.observer.probe(CounterSource)
        self.values: dict[str, Number] = {}
        self.current: Stack = ()
        self.listening = self.cleanup.enter_context(ExitStack())
        self.calls: Counter[str] = Counter()
        self.moved: dict[str, Counter[str]] = defaultdict(Counter)
        # With torch.compile turned off, the step is cut into other graphs than it really is.
        self.launches = not (self.observer.hints.compiled or self.observer.in_users_program)

    def watched(self) -> Collection[str]:
        """Counts that come from metrics, such as host_syncs, and names of counters."""
        return self.observer.hints.moved

    def begin(self, step: Step) -> None:
        if step.steady and not self.slows_steps:
            self._hook(step.caller)

    def before_op(self) -> None:
        self._charge()

    def after_op(self, op: Op) -> None:
        self._charge(op.stack)

    def before_sync(self) -> None:
        self._charge()
        self._unhook()

    def finish(self, steps: int) -> Measured:
        self.before_sync()
        known = (*_TRAFFIC, *["executions"] * self.launches)
        return Measured(
            overheads={
                cause: Overhead(calls, {name: self.moved[cause][name] for name in known})
                for cause, calls in self.calls.items()
            }
        )

    def _hook(self, caller: FrameType | None) -> None:
        self.values = self._read()
        self.current = frames.user_stack(caller)
        self.slows_steps = True
        self.listening.enter_context(listening(Listener(self._on_event)))

    def _unhook(self) -> None:
        self.listening.close()
        self.slows_steps = False

    def _charge(self, stack: Stack = ()) -> None:
        if not self.slows_steps:
            return
        stack, values = stack or self.current, self._read()
        changes = {name: round(value - self.values.get(name, 0)) for name, value in values.items()}
        self.values = values
        repeats = self.observer.hints.repeats
        changes = {name: repeats * change for name, change in changes.items() if change > 0}
        self._note_overhead(changes)
        # The graphs themselves tell which lines ran them.
        changes.pop("executions", None)
        for name, change in changes.items():
            self.observer.lines.add(stack, name, change)
            if name in self.counters.fallbacks:
                kind = Naming.SYNC if name == HOST_READ_OP else Naming.FALLBACK
                self.observer.lines.name(stack, name, kind)

    def _note_overhead(self, changes: Mapping[str, int]) -> None:
        ops = [name for name in changes if name in self.counters.fallbacks and name != HOST_READ_OP]
        for cause in ops or changes.keys() & {"host_syncs"}:
            self.calls[cause] += changes[cause]
            self.moved[cause].update(changes)

    def _read(self) -> dict[str, Number]:
        values: dict[str, Number] = {}
        metrics: dict[str, tuple[int, Number]] = {}
        for name in self.watched():
            if name in self.counters.sources:
                metric, part = self.counters.sources[name]
                metrics[metric] = metrics.get(metric) or self.counters.metric(metric)
                values[name] = metrics[metric][part]
            else:
                values[name] = self.counters.counter(name)
        if self.launches:
            values["executions"] = sum(map(self.counters.counter, LAUNCHES))
        return values

    def _on_event(self, frame: FrameType, event: str, _: Any) -> None:
        self.observer.attempt(self, self._charge)
        self.current = frames.user_stack(frame.f_back if event == "return" else frame)


class RecordedLines(CounterLines):
    def watched(self) -> Collection[str]:
        return (*FROM_METRICS, *self.counters.executed_fallbacks())

    def begin(self, step: Step) -> None:
        if step.steady_index == 0:
            super().begin(step)
        elif step.steady_index == RECORDED_STEPS:
            self.before_sync()


class BlockLines(CounterLines):
    """`expect` may ask about any counter."""

    def watched(self) -> Collection[str]:
        self.counters.executed_fallbacks()
        return (*FROM_METRICS, *self.counters.api.counter_names(), *self.counters.banked_counters)
