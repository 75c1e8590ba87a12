"""The debugging switches that are on during the steady steps."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from torchgate.trace.stacks import Stack
from torchgate.worker.lines import frames
from torchgate.worker.probes.probe import Probe, Step
from torchgate.worker.torch_api import patches
from torchgate.worker.torch_api.slow_paths import GLOBAL_SWITCHES, SCOPED_SWITCHES


class DebugSwitches(Probe):
    name = "debug_switches"

    def start(self) -> None:
        # The lines that turned them on, and those that have been on in this step.
        self.set_at: dict[str, Stack] = {}
        self.on: dict[str, None] = {}
        for switch, patch in patches.SWITCH_SETTERS.items():
            patch.wrap(self.cleanup, partial(self._set, switch), from_dynamo=True)

    def begin(self, step: Step) -> None:
        self.on = {switch: None for switch, is_on in SCOPED_SWITCHES.items() if is_on()}

    def before_sync(self) -> None:
        for switch in (*self.on, *(name for name, is_on in GLOBAL_SWITCHES.items() if is_on())):
            self.observer.tally(self.set_at.get(switch, ()), "debug_switches", text=switch)

    def _set(self, switch: str, setter: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        was_on = SCOPED_SWITCHES[switch]()
        result = setter(*args, **kwargs)
        if SCOPED_SWITCHES[switch]() and not was_on:
            self.set_at[switch], self.on[switch] = frames.user_stack(sys._getframe()), None
        return result
