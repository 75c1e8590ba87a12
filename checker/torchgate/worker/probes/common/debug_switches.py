"""The debugging switches that are on during the steady steps."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from torchgate.analysis.base import Measured
from torchgate.model.snapshot import Clue
from torchgate.trace.stacks import Stack
from torchgate.worker.lines import frames
from torchgate.worker.probes.common.dispatch import Dispatch
from torchgate.worker.probes.events import Op
from torchgate.worker.probes.probe import Probe, Step
from torchgate.worker.torch_api import patches
from torchgate.worker.torch_api.slow_paths import GLOBAL_SWITCHES, SCOPED_SWITCHES


class DebugSwitches(Probe):
    name = "debug_switches"
    figures = {"debug_switches": 1}
    needs = (Dispatch,)

    def start(self) -> None:
        self.on: dict[str, None] = {}
        self.set_at: dict[str, Stack] = {}
        for switch, patch in patches.SWITCH_SETTERS.items():
            patch.wrap(self.cleanup, partial(self._set, switch))

    def after_op(self, op: Op) -> None:
        if self.observer.step.steady:
            self.on |= {switch: None for switch, is_on in SCOPED_SWITCHES.items() if is_on()}

    def end(self, step: Step) -> None:
        if step.steady:
            self.on |= {switch: None for switch, is_on in GLOBAL_SWITCHES.items() if is_on()}

    def finish(self, steps: int) -> Measured:
        places = {switch: frames.locations(self.set_at.get(switch, ()), 1) for switch in self.on}
        clues = (Clue("debug_switches", f"The step runs with {s}.", at) for s, at in places.items())
        return Measured(cost={"debug_switches": len(self.on)}, clues=tuple(clues))

    def _set(self, switch: str, setter: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        was_on = SCOPED_SWITCHES[switch]()
        result = setter(*args, **kwargs)
        if SCOPED_SWITCHES[switch]() and not was_on:
            self.set_at[switch] = frames.user_stack(sys._getframe())
        return result
