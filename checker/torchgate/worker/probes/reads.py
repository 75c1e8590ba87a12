"""Host syncs and host-device copies on an eager device.

On cpu nothing waits, so a sync there is a call that would wait on an accelerator.
"""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from types import FrameType
from typing import Any

import torch

from torchgate.model.baseline import Number
from torchgate.worker import frames
from torchgate.worker.frames import Stack
from torchgate.worker.guard import unchanged, wrap
from torchgate.worker.probes.ledger import Ledger
from torchgate.worker.probes.op import Op, size, tensors

_READING_METHODS = (
    *("item", "tolist", "numpy", "cpu"),
    *("__bool__", "__float__", "__int__", "__index__", "__repr__", "__format__"),
)
_COPIES = ("aten::_to_copy", "aten::copy_")
# Optimizers keep their step count in a host tensor on every device.
_OPTIMIZERS = os.path.join(os.path.dirname(torch.__file__), "optim")
_DYNAMO = os.path.join(os.path.dirname(torch.__file__), "_dynamo")
EVENT = 1e30


class Reads:
    def __init__(
        self,
        device: str,
        ledger: Ledger,
        cleanup: ExitStack,
        shield: Callable[[Any], Any] = unchanged,
    ) -> None:
        self.device = device
        self.ledger = ledger
        self.active = False
        self.reading = False
        self.just_copied = 0
        self.totals: Counter[str] = Counter(host_syncs=0)
        if device != "cpu":
            self.totals.update(transfers_to_device=0, bytes_to_device=0, bytes_from_device=0)
        if device != "cpu" and shield is unchanged:
            # These copy to the device below the dispatcher's view. Dynamo knows them by identity.
            for name in ("tensor", "as_tensor"):
                wrap(cleanup, torch, name, self._construct)
        for name in _READING_METHODS:
            wrap(cleanup, torch.Tensor, name, partial(self._read, name), shield)

    def counts(self) -> dict[str, Number]:
        return dict(self.totals)

    def on_op(self, op: Op) -> None:
        if not self.active or not op.touches(self.device):
            return
        if op.name in _COPIES and self.device != "cpu":
            self._copy(op)
        elif not self.reading and self._waits(op):
            self._add(op.stack, op.name, host_syncs=1)

    def _waits(self, op: Op) -> bool:
        """Whether the host needs the op's values, to return them or to size its result."""
        tags = getattr(op.func, "tags", ())
        if op.name in ("aten::index", "aten::index_put", "aten::index_put_"):
            masked = any(index.dtype in (torch.bool, torch.uint8) for index in tensors(op.args[1]))
            return masked and (op.name == "aten::index" or op.args[2].numel() > 1)
        if op.name == "aten::_local_scalar_dense":
            # On cpu, kernels such as one_hot check their input this way; elsewhere they do not.
            return self.device != "cpu"
        if op.kwargs.get("output_size") is not None:
            return False
        return torch.Tag.dynamic_output_shape in tags or torch.Tag.data_dependent_output in tags

    def _copy(self, op: Op) -> None:
        source, result = op.args[op.name == "aten::copy_"], op.result
        if not isinstance(source, torch.Tensor) or source.device.type == result.device.type:
            return
        if result.device.type == self.device:
            self._add(op.stack, op.name, transfers_to_device=1, bytes_to_device=size(result))
        elif not self.reading:
            waits = not (op.kwargs.get("non_blocking") or any(op.args[2:3]))
            self._add(op.stack, op.name, host_syncs=waits, bytes_from_device=size(source))

    def _read(
        self, name: str, method: Callable[..., Any], tensor: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if self.reading or not self.active or tensor.device.type != self.device:
            return method(tensor, *args, **kwargs)
        caller = _caller()
        # On cpu, x.cpu() is x, and reading that copy is no second sync.
        again = self.just_copied == id(tensor)
        self.just_copied = id(tensor) if name == "cpu" and self.device == "cpu" else 0
        if name != "cpu" and again:
            pass
        elif self.device != "cpu":
            stack = frames.user_stack(caller)
            self._add(stack, f"Tensor.{name}", host_syncs=1, bytes_from_device=size(tensor))
        elif not caller.f_code.co_filename.startswith(_OPTIMIZERS):
            self._add(frames.user_stack(caller), f"Tensor.{name}", host_syncs=1)
        self.reading = True
        try:
            return method(tensor, *args, **kwargs)
        finally:
            self.reading = False

    def _construct(self, construct: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        before = self.totals["transfers_to_device"]
        result = construct(*args, **kwargs)
        from_host = not tensors(args[:1]) and result.device.type == self.device
        if self.active and from_host and self.totals["transfers_to_device"] == before:
            stack = frames.user_stack(sys._getframe())
            self._add(stack, "torch.tensor", transfers_to_device=1, bytes_to_device=size(result))
        return result

    def _add(self, stack: Stack, op: str, **figures: int) -> None:
        self.totals.update(figures)
        self.ledger.name(stack, op, EVENT)
        for figure, amount in figures.items():
            self.ledger.add(stack, figure, int(amount))


def _caller() -> FrameType:
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith((frames.OWN, _DYNAMO)):
        frame = frame.f_back
    return frame
