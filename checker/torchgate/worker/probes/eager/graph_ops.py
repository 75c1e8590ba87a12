"""The ops of a graph that Inductor was given, as a trace describes them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from torchgate.trace import entries, op_names
from torchgate.trace.calls import Call
from torchgate.trace.entries import Origin
from torchgate.trace.stacks import Stack
from torchgate.worker.probes.common.calls import Calls, reads_values, widens
from torchgate.worker.probes.events import Op
from torchgate.worker.torch_api import op_calls, ops
from torchgate.worker.torch_api.signatures import leaves, mapped
from torchgate.worker.torch_api.tensors import tensors

_SYMBOLIC = torch.SymInt, torch.SymFloat, torch.SymBool


@dataclass(eq=False)
class _Node:
    """A copy of one of the graph's, which Inductor rewrites in place."""

    # None for an input, and for arithmetic on sizes and tuples.
    func: Any
    args: Any
    kwargs: Any
    inputs: list[_Node]
    # With fake tensors.
    value: Any
    meta: dict[str, Any]

    @property
    def source(self) -> object:
        """It is the same for the nodes into which one op was decomposed."""
        caller = (self.meta.get("source_fn_stack") or [""])[-1][:1]
        original = self.meta.get("original_aten")
        return (
            (original, self.meta.get("seq_nr"), self.meta.get("stack_trace"), caller)
            if original
            else self
        )


class GraphOps:
    def __init__(self, graph: Any) -> None:
        own: dict[Any, _Node] = {}
        for node in graph.nodes:
            is_op = node.op == "call_function" and ops.is_op(node.target)
            own[node] = _Node(
                node.target if is_op else None,
                mapped(node.args, torch.fx.Node, own.__getitem__),
                mapped(node.kwargs, torch.fx.Node, own.__getitem__),
                [own[each] for each in node.all_input_nodes],
                node.meta.get("val"),
                dict(node.meta),
            )
        self.nodes = list(own.values())
        inputs = [own[node] for node in graph.nodes if node.op == "placeholder"]
        examples = [each.value for each in inputs]
        readers = [e for e in self.nodes if e.func and reads_values(e.func, ops.name_of(e.func))]
        # By number, the inputs whose values decide an op's FLOPs, as a block mask's do.
        self.read = {
            number: each
            for number, each in enumerate(inputs)
            if _is_host_index(each.value) and any(each in reader.inputs for reader in readers)
        }
        # Each size that varies, with its input's number, and its dimension if that is a tensor.
        self.varying = [
            (size.node.expr, number, axis)
            for number, example in enumerate(examples)
            for axis, size in (
                enumerate(example.shape) if isinstance(example, torch.Tensor) else [(None, example)]
            )
            if isinstance(size, torch.SymInt)
        ]

    def variant(self, inputs: Sequence[Any]) -> object:
        """Calls with equal variants have equal descriptions."""
        return self._sizes(inputs), *(tuple(op_calls.values(inputs[n]) or ()) for n in self.read)

    def _sizes(self, inputs: Sequence[Any]) -> tuple[int, ...]:
        return tuple(
            inputs[n] if axis is None else inputs[n].size(axis) for _, n, axis in self.varying
        )

    def describe(
        self, inputs: Sequence[Any], calls: Calls, stack_of: Callable[[dict[str, Any]], Stack]
    ) -> Iterator[entries.Op]:
        """An op that was decomposed counts once, by its own name. Nothing may observe ops now."""
        sizes = zip(self.varying, self._sizes(inputs), strict=True)
        known = {each[0]: size for each, size in sizes}
        values = {node: _concrete(node.value, known) for node in self.nodes}
        values |= {node: inputs[number] for number, node in self.read.items()}
        groups: dict[object, list[_Node]] = {}
        for node in filter(lambda each: each.func and tensors([values[each]]), self.nodes):
            groups.setdefault(node.source, []).append(node)
        origins: dict[_Node, Origin | None] = {}

        def origin(node: _Node) -> Origin | None:
            is_part = node.inputs and (node.func is None or ops.is_view(node.func))
            return origin(node.inputs[0]) if is_part else origins.get(node)

        for group in groups.values():
            heavy = [each for each in group if op_names.may_be_heavy(ops.name_of(each.func))]
            for nodes in [[each] for each in heavy] or [group]:
                given = [e for node in nodes for e in leaves([node.args, node.kwargs], _Node)]
                given = [e for e in given if e not in nodes and tensors([values[e]])]
                call = (
                    _call(nodes[0], values, calls)
                    if heavy
                    else _joined(nodes, given, values, calls)
                )
                stack = stack_of(nodes[0].meta)
                made_by = tuple(origin(each) for each in given for _ in tensors([values[each]]))
                origins |= dict.fromkeys(group, Origin(call.name, stack))
                yield entries.Op(call, stack, compiled=True, origins=made_by)


def _is_host_index(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_cpu and value.dtype == torch.int32


def _concrete(example: Any, known: dict[Any, int]) -> Any:
    """With meta tensors. A size that no input gives is taken as it was at compile time."""

    def size(symbolic: Any) -> Any:
        if not isinstance(symbolic, _SYMBOLIC):
            return symbolic
        found = symbolic.node.expr.xreplace(known)
        return (
            ops.example_size(symbolic)
            if getattr(found, "free_symbols", ())
            else int(bool(found) and found)
        )

    def tensor(fake: Any) -> Any:
        shape = list(map(size, fake.shape))
        strides = (
            list(map(size, fake.stride())) if fake.layout is torch.strided else [0] * len(shape)
        )
        return torch.empty_strided(shape, strides, dtype=fake.dtype, device="meta")

    return mapped(mapped(example, torch.Tensor, tensor), _SYMBOLIC, size)  # type: ignore[arg-type]


def _call(node: _Node, values: dict[_Node, Any], calls: Calls) -> Call:
    args, kwargs = mapped([node.args, node.kwargs], _Node, values.__getitem__)
    inputs, result = tensors([args, list(kwargs.values())]), values[node]
    # An op that writes to its arguments is wrapped in another, which takes it first.
    name = ops.name_of(args[0] if args and ops.is_op(args[0]) else node.func)
    return calls.of(Op((), node.func, name, tuple(args), kwargs, inputs, tensors([result]), result))


def _joined(nodes: list[_Node], given: list[_Node], values: dict[_Node, Any], calls: Calls) -> Call:
    """Inductor may turn a small matmul into a product and a sum."""
    func = nodes[0].meta.get("original_aten") or nodes[0].func
    inputs = tuple(map(calls.tensor, tensors(values[each] for each in given)))
    outputs = tuple(map(calls.tensor, tensors([values[nodes[-1]]])))
    name, flops = ops.name_of(func), None
    if name in op_names.MATMULS and inputs:
        name, flops = (
            "aten::mm",
            2 * max(e.numel() for e in tensors(values[node] for node in nodes)),
        )
    how = ops.is_view(func), ops.does_work(func, name), flops
    return Call(name, (), {}, inputs, outputs, outputs, (), *how, widens=widens(inputs, outputs))
