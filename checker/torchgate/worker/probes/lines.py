"""Charges XLA's syncs, transfers and fallbacks to the line during which their counters moved."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection
from types import FrameType
from typing import Any

from torchgate.model.baseline import Number
from torchgate.model.names import HOST_READ_OP
from torchgate.worker import frames
from torchgate.worker.frames import Stack
from torchgate.worker.guard import unchanged
from torchgate.worker.probes.ledger import Ledger
from torchgate.worker.probes.reads import EVENT
from torchgate.worker.probes.xla_counters import XlaCounters


class Lines:
    """`watched` holds counts that come from metrics, such as host_syncs, and names of counters."""

    def __init__(
        self,
        counters: XlaCounters,
        ledger: Ledger,
        watched: Collection[str],
        more: Callable[[], Collection[str]] = tuple,
        shield: Callable[[Any], Any] = unchanged,
    ) -> None:
        self.counters = counters
        self.ledger = ledger
        self.watched = watched
        self.more = more
        self.values: dict[str, Number] = {}
        self.current: Stack = ()
        self.active = False
        self.previous: Any = None
        self.traced: list[tuple[FrameType, Any]] = []
        self.trace = shield(self._on_event)

    def start(self, caller: FrameType | None = None) -> None:
        """Follow new frames, and `caller` and those above it, which are already running."""
        self.values = self._read()
        self.current = frames.user_stack(caller)
        self.active = True
        self.previous = sys.gettrace()
        while caller is not None:
            if frames.is_user(caller.f_code.co_filename):
                self.traced.append((caller, caller.f_trace))
                caller.f_trace = self.trace
            caller = caller.f_back
        sys.settrace(self.trace)

    def stop(self) -> None:
        if self.active:
            sys.settrace(self.previous)
            while self.traced:
                frame, frame_trace = self.traced.pop()
                frame.f_trace = frame_trace
            self.charge()
            self.active = False

    def charge(self, stack: Stack | None = None) -> None:
        if not self.active:
            return
        stack = stack or self.current
        values = self._read()
        for name, value in values.items():
            if change := value - self.values.get(name, 0):
                self.ledger.add(stack, name, round(change))
                if name in self.counters.fallbacks:
                    self.ledger.name(stack, name, EVENT * (1 if name == HOST_READ_OP else 2))
        self.values = values

    def _read(self) -> dict[str, Number]:
        values: dict[str, Number] = {}
        metrics: dict[str, tuple[int, Number]] = {}
        for name in (*self.watched, *self.more()):
            if name in self.counters.sources:
                metric, part = self.counters.sources[name]
                metrics[metric] = metrics.get(metric) or self.counters.metric(metric)
                values[name] = metrics[metric][part]
            else:
                values[name] = self.counters.counter(name)
        return values

    def _on_event(self, frame: FrameType, event: str, _: Any) -> Any:
        if not self.active or not frames.is_user(frame.f_code.co_filename):
            return None
        self.charge()
        self.current = frames.user_stack(frame.f_back if event == "return" else frame)
        return self.trace
