"""Has a front end mark each op, so that a compiled instruction leads back to the user's line."""

from __future__ import annotations

from typing import Any

from torchgate.virtual import labels
from torchgate.worker import frames, virtual_tpu
from torchgate.worker.probes.dispatch import LazyDispatch, Mode
from torchgate.worker.probes.probe import Probe


class XlaLabels(Probe):
    name = "labels"

    def start(self) -> None:
        self.cleanup.enter_context(labels.xla_origins())
        if self.watch.hints.compiled:
            tpu = virtual_tpu.current()
            self.cleanup.enter_context(
                labels.openxla_labels(lambda stack: tpu.label(frames.keep_user(stack)))
            )


class LabellingDispatch(LazyDispatch):
    """torch_xla's own stacks lack the forward line of a backward op."""

    def run(self, mode: Mode, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with labels.label(virtual_tpu.current().label(self.place(mode)[0])):
            return func(*args, **kwargs)


class TorchTpuLabels(Probe):
    name = "labels"

    def start(self) -> None:
        self.cleanup.enter_context(labels.torchtpu_origins())
