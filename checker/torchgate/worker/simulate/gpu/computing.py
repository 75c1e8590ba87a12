"""Works out the values that an op gives, with the CPU's kernel wherever that is cheap."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from torchgate.trace import op_names
from torchgate.virtual.cuda.records import MAX_FLOATS, MAX_WHOLE_NUMBERS
from torchgate.worker.simulate.gpu import made_up
from torchgate.worker.simulate.gpu.made_up import SAMPLE_SIZE, Value, known
from torchgate.worker.torch_api import cpu_kernels, factories
from torchgate.worker.torch_api.signatures import Signature, leaves, mapped
from torchgate.worker.torch_api.tensors import tensors


def compute(
    op: Signature, arguments: dict[str, Any], results: Sequence[Value]
) -> list[Value] | None:
    """The values of the arguments that `op` changes and then of `results`, which have only shapes.

    None if they could be had, but the CPU has no kernel for it.
    """
    changed = leaves([arguments.get(name) for name in op.written], Value)
    inputs = leaves([each for name, each in arguments.items() if name not in op.unread], Value)
    outputs = [Value(each.shape, each.dtype) for each in (*changed, *results)]
    real = all(each.real or not each.count for each in inputs)
    if op.name == op_names.FIND_INFINITIES and not real:
        flag = arguments["found_inf"]
        return [
            replace(flag, real=False) if old is flag else new
            for old, new in zip(changed, outputs, strict=True)
        ]
    if (
        op.name.endswith(op_names.WITH_STATUS) and not real
    ):  # A made-up matrix is taken to have its factors.
        return [
            *outputs[:-1],
            known(factories.zeros(outputs[-1].shape, dtype=outputs[-1].dtype), True),
        ]
    if op.name in op_names.CHOOSING and not (real or inputs[0].is_whole or "other" in arguments):
        along = arguments.get("dim", -1 if op.name == op_names.MULTINOMIAL else None)
        return [
            made_up.chosen(inputs[0], each, along) if each.is_whole else each for each in outputs
        ]
    most = MAX_WHOLE_NUMBERS if any(each.is_whole for each in outputs) else MAX_FLOATS
    if all(each.data is not None or each.count <= most for each in inputs) and all(
        each.is_small for each in outputs
    ):
        computed = _run(op, arguments, Value.in_full)
        if computed is None or len(computed) > len(outputs):
            return None
        values = [_as(data, like, real) for data, like in zip(computed, outputs, strict=False)]
        return [*values, *outputs[len(values) :]]
    can_sample = op.elementwise and len(outputs) == 1 and outputs[0].is_whole
    if can_sample and (sampled := _run(op, arguments, Value.typical)):
        return [replace(outputs[0], sample=sampled[0].to(outputs[0].dtype))]
    if op.name in op_names.UNIQUE:
        distinct = inputs[0].typical().unique()
        if len(distinct) == SAMPLE_SIZE:
            return [Value((inputs[0].count,), distinct.dtype), *outputs[1:]]
        return [known(distinct, False), *outputs[1:]]
    return [made_up.from_samples(op.name, inputs, each) for each in outputs]


def _as(data: Any, like: Value, real: bool) -> Value:
    """What made-up values lead to must stay finite."""
    if not real and data.is_floating_point() and data.element_size() > 1:
        data = data.nan_to_num(1.0, 1.0, -float("inf"))
    return known(data.to(like.dtype), real)


def _run(
    op: Signature, arguments: dict[str, Any], data_of: Callable[[Value], Any]
) -> list[Any] | None:
    def on_host(name: str, value: Any) -> Any:
        if isinstance(value, torch.Generator):
            return None
        if isinstance(value, torch.device):
            return torch.device("cpu")
        if name in op.written:
            return mapped(value, Value, lambda each: data_of(each).clone())
        return mapped(value, Value, data_of)

    host = torch.default_generator
    state = host.get_state() if op.random else None
    try:
        if op.random:
            host.manual_seed(_seed(arguments.get("generator")))
        # The kernel may lack this type, or refuse what was made up.
        with suppress(RuntimeError, IndexError, TypeError, ValueError):
            given = {name: on_host(name, each) for name, each in arguments.items()}
            result = cpu_kernels.call(op, given)
            return [*tensors(given.get(name) for name in op.written), *op.fresh(result)]
        return None
    finally:
        if state is not None:
            host.set_state(state)


def _seed(generator: Any) -> int:
    """From the GPU's generator, so that a step which restores it draws the same again."""
    if generator is None or generator.device.type != "cuda":
        generator = torch.cuda.default_generators[0]
    return hash((generator.initial_seed(), generator.get_offset())) % 2**63
