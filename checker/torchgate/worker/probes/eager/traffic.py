"""The bytes that a step's ops read and write on an eager device, and how often each op runs."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any, ClassVar

import torch

from torchgate.worker.lines.frames import Stack
from torchgate.worker.probes.common.dispatch import Dispatch
from torchgate.worker.probes.events import Op
from torchgate.worker.probes.probe import Measured, Probe
from torchgate.worker.torch_api import names, ops
from torchgate.worker.torch_api.tensors import size, tensors

_does_work: dict[object, bool] = {}


class Traffic(Probe):
    name = "traffic"
    figures = {"bytes_moved": 1}
    needs: ClassVar[tuple[type[Probe], ...]] = (Dispatch,)

    def start(self) -> None:
        self.total = 0
        self.calls: Counter[str] = Counter()

    def after_op(self, op: Op) -> None:
        if self.observer.step.steady and does_work(op) and op.touches(self.observer.device):
            self.calls[short_name(op)] += 1
            self.add(op.stack, bytes_moved(op))

    after_replayed_op = after_op

    def add(self, stack: Stack, moved: int) -> None:
        self.total += moved
        self.observer.lines.add_per_step(stack, "bytes_moved", moved)

    def finish(self, steps: int) -> Measured:
        return Measured(
            cost={"bytes_moved": self.total / steps},
            ops={name: round(calls / steps, 2) for name, calls in sorted(self.calls.items())},
        )


def short_name(op: Op) -> str:
    return op.name.removeprefix("aten::")


def does_work(op: Op) -> bool:
    if (known := _does_work.get(op.func)) is None:
        changes_view = torch.Tag.inplace_view in getattr(op.func, "tags", ())
        allocates = op.name.partition("::")[2].startswith(ops.ALLOCATING)
        known = _does_work[op.func] = not (op.is_free or op.is_view or changes_view or allocates)
    return known


def bytes_moved(op: Op) -> int:
    name, first = op.name, tensors(op.args[:1])
    if "c10d" in op.name:
        return 0
    written = _total(op.outputs or _changed_in_place(op))
    others = _total(op.inputs[len(first) :]) - _total(tensors([op.kwargs.get("out")]))
    if name in ops.IGNORING_FIRST or name.endswith(ops.LIKE):
        return others + written
    if name in ops.PICKING:
        return others + 2 * written
    if name in ops.CHANGING_PARTS:
        return 2 * others
    return _total(first) + others + written


def _changed_in_place(op: Op) -> list[Any]:
    """Foreach and fused ops return nothing."""
    parameters = getattr(ops.schema_of(op.func), "arguments", ())
    pairs = zip(parameters, op.args, strict=False)
    return tensors(value for each, value in pairs if each.alias_info and each.alias_info.is_write)


def _total(found: list[Any]) -> int:
    return sum(map(extent, found))


def extent(tensor: Any) -> int:
    """A dimension that is only broadcast is read once."""
    if tensor.is_sparse:
        return size(names.sparse_values(tensor)) + size(names.sparse_indices(tensor))
    if tensor.layout != torch.strided or tensor.is_nested or 0 not in tensor.stride():
        return size(tensor)
    dimensions = zip(tensor.shape, tensor.stride(), strict=True)
    return int(math.prod(n if stride else min(n, 1) for n, stride in dimensions)) * int(
        tensor.element_size()
    )
