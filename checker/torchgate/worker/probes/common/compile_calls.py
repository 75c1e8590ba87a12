"""The calls of torch.compile that leave a step uncompiled or unfused."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from torchgate.analysis.base import Measured
from torchgate.model.snapshot import Clue
from torchgate.trace.stacks import Stack
from torchgate.worker.lines import frames
from torchgate.worker.probes.probe import Probe
from torchgate.worker.torch_api import names, patches


class CompileCalls(Probe):
    name = "op_counts"

    def start(self) -> None:
        self.clues: dict[tuple[str, str, Stack], None] = {}
        patches.COMPILE.wrap(self.cleanup, self._on_compile, from_dynamo=True)
        names.COMPILED_CALL.get()

    def finish(self, steps: int) -> Measured:
        clues = (Clue(figure, text, frames.locations(at, 1)) for figure, text, at in self.clues)
        return Measured(clues=tuple(clues))

    def _on_compile(self, compile: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        stack, backend = frames.user_stack(sys._getframe()), kwargs.get("backend", "inductor")
        if kwargs.get("disable"):
            self.clues["compiled_ops", "torch.compile is disabled here.", stack] = None
        elif backend != "inductor" and self.observer.device != "xla":
            text = f"The backend is {getattr(backend, '__name__', backend)} here."
            self.clues["unfused_ops", text, stack] = None
        return compile(*args, **kwargs)
