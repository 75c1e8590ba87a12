"""Describes the calls of ops for a trace, and gives equal ones the same description."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import torch

from torchgate.trace import calls, op_names
from torchgate.trace.calls import Call, Tensor
from torchgate.trace.trace import Trace
from torchgate.worker.probes.common.offsets import with_offsets_on_host
from torchgate.worker.probes.events import Op
from torchgate.worker.process import kernel_costs
from torchgate.worker.torch_api import names, ops, precision
from torchgate.worker.torch_api.attention_sizes import attention_sizes
from torchgate.worker.torch_api.flop_formulas import FORMULAS, flops_of
from torchgate.worker.torch_api.tensors import dtype_name, size

_KEPT = frozenset({int, bool, str})


class Calls:
    def __init__(self, trace: Trace, on_meta: bool = False) -> None:
        """With `on_meta`, meta tensors stand for the device's."""
        self.trace, self.is_cuda = trace, trace.device == "cuda"
        self.device = trace.device if on_meta else ""
        self.tensors: dict[object, Tensor] = {}
        self.calls: dict[object, Call] = {}
        # Whether the op that is being described has a tensor that its shape does not describe.
        self.is_ragged = False

    def of(self, op: Op) -> Call:
        self.is_ragged = False
        args, keywords = self._values(op.args), self._values(op.kwargs.values())
        outputs, given = self._values(op.outputs), set(map(id, op.inputs))
        is_fresh = tuple([id(each) not in given for each in op.outputs])
        tf32 = self.is_cuda and op_names.may_be_heavy(op.name) and precision.allows_tf32(op.name)
        counted = self._count(op) if self.is_ragged or reads_values(op.func, op.name) else None
        # A tensor that shares a NumPy array's memory cannot be resized.
        converts = op.name in op_names.FROM_DATA and (
            not op.inputs[0].is_cpu or op.inputs[0].untyped_storage().resizable()
        )
        values = args, tuple(op.kwargs), keywords, outputs, is_fresh
        key = op.func, op.name, values, tf32, counted, converts
        if (call := self.calls.get(key)) is None:
            parameters = getattr(ops.schema_of(op.func), "arguments", ())
            positional = list(zip(parameters, args, strict=False))
            inputs = tuple(calls.tensors((*args, *keywords)))
            written = (v for each, v in positional if each.alias_info and each.alias_info.is_write)
            real = {each.name: v for each, v in zip(parameters, op.args, strict=False)}
            call = self.calls[key] = Call(
                op.name,
                args,
                {e.name: v for e, v in positional} | dict(zip(op.kwargs, keywords, strict=True)),
                inputs,
                outputs,
                tuple(each for each, fresh in zip(outputs, is_fresh, strict=True) if fresh),
                tuple(calls.tensors(written)),
                ops.is_view(op.func),
                op.does_work,
                *(counted or self._count(op)),
                allows_tf32=tf32,
                widens=widens(inputs, outputs),
                converts=converts,
                declared=kernel_costs.declared(op.name, real | op.kwargs),
            )
        return call

    def tensor(self, tensor: Any) -> Tensor:
        if tensor.is_nested or tensor.layout is not torch.strided:
            self.is_ragged = True
            return self._intern(_fields(tensor, self.device))
        try:
            key = tensor.shape, tensor.stride(), tensor.dtype, tensor.device
            return self.tensors.get(key) or self.tensors.setdefault(
                key, Tensor(*_fields(tensor, self.device))
            )
        except TypeError:  # It has a symbolic size.
            return self._intern(_fields(tensor, self.device))

    def _intern(self, fields: tuple[Any, ...]) -> Tensor:
        return self.tensors.setdefault(fields, Tensor(*fields))

    def _values(self, values: Iterable[Any]) -> tuple[Any, ...]:
        found: list[Any] = []
        for value in values:
            if isinstance(value, torch.Tensor):
                found.append(self.tensor(value))
            elif type(value) in _KEPT:
                found.append(value)
            else:
                found.append(self._values(value) if isinstance(value, list | tuple) else None)
        return tuple(found)

    def _count(self, op: Op) -> tuple[Any, Any]:
        """Its FLOPs, and its sizes if it is attention."""
        try:
            op = with_offsets_on_host(op)
            is_attention = bool(op_names.attention_backend(op.name))
            return flops_of(op), attention_sizes(op) if is_attention else None
        except Exception as error:  # Only the figures that need FLOPs are lost.
            self.trace.formula_error = (
                self.trace.formula_error or f"{type(error).__name__}: {error}"
            )
            return None, None


def reads_values(func: Any, name: str) -> bool:
    """Whether its FLOPs may depend on more than shapes, as a custom op's formula can."""
    if name.startswith("aten::"):
        return name in op_names.PACKABLE_ATTENTION
    if op_names.attention_backend(name):
        return True
    return name in FORMULAS or getattr(func, "overloadpacket", None) in names.FLOP_FORMULAS.value


def _fields(tensor: Any, device: str) -> tuple[Any, ...]:
    shape = (0,) * tensor.dim() if tensor.is_nested else tuple(map(int, tensor.shape))
    is_plain = tensor.layout == torch.strided and not tensor.is_nested
    strides = tuple(map(int, tensor.stride())) if is_plain else None
    extent, itemsize = size(tensor), tensor.element_size()
    if tensor.is_sparse:
        extent = size(names.sparse_values(tensor)) + size(names.sparse_indices(tensor))
    elif strides:
        dimensions = zip(shape, strides, strict=True)
        extent = itemsize * math.prod(n if stride else min(n, 1) for n, stride in dimensions)
    own = dtype_name(tensor.dtype), itemsize, device or tensor.device.type
    return *own, shape, strides, int(tensor.numel()), extent, tensor.is_nested


def widens(inputs: tuple[Tensor, ...], outputs: tuple[Tensor, ...]) -> bool:
    width = outputs[0].itemsize if outputs and outputs[0].is_float else 0
    return any(each.is_float and each.shape and each.itemsize < width for each in inputs)
