"""Syncs and copies on a device with memory of its own."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch

from torchgate.trace import op_names
from torchgate.worker.lines import frames
from torchgate.worker.probes.eager.host_syncs import HostSyncs
from torchgate.worker.probes.events import HostRead, Op
from torchgate.worker.torch_api import patches
from torchgate.worker.torch_api.tensors import size, tensors


class SyncsAndCopies(HostSyncs):
    figures = {
        **HostSyncs.figures,
        **dict.fromkeys(("transfers_to_device", "bytes_to_device", "bytes_from_device"), 2),
    }

    def start_steady(self) -> None:
        super().start_steady()
        if not self.observer.in_users_program:
            patches.wrap_constructors(self.cleanup, self._construct, "tensor", "as_tensor")

    def on_host_read(self, read: HostRead) -> None:
        self.add(read.stack, read.method, host_syncs=1, bytes_from_device=size(read.tensor))

    def after_op(self, op: Op) -> None:
        if op.name not in op_names.COPIES:
            super().after_op(op)
        elif op.touches(self.observer.device) and (amounts := self._copied(op)):
            self.add(op.stack, op.name, **amounts)

    def _copied(self, op: Op) -> dict[str, int]:
        source, result = op.args[op.name == op_names.COPY_IN_PLACE], op.result
        if not isinstance(source, torch.Tensor) or source.device.type == result.device.type:
            return {}
        if result.device.type == self.observer.device:
            return _upload(result)
        waits = not (op.kwargs.get("non_blocking") or any(op.args[2:3]))
        download = {"host_syncs": int(waits), "bytes_from_device": size(source)}
        return {} if self.thread.reading else download

    def _construct(self, construct: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        before = self.totals["transfers_to_device"]
        result = construct(*args, **kwargs)
        from_host = not tensors(args[:1]) and result.device.type == self.observer.device
        if from_host and self.totals["transfers_to_device"] == before:
            self.add(frames.user_stack(sys._getframe()), "torch.tensor", **_upload(result))
        return result


def _upload(tensor: Any) -> dict[str, int]:
    return {"transfers_to_device": 1, "bytes_to_device": size(tensor)}
