"""Values behind Triton's kernels, which never run. Inductor's graph is followed op by op."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import torch

from torchgate.trace import op_names
from torchgate.worker.simulate.gpu import block_masks, contents, made_up
from torchgate.worker.simulate.gpu.computing import compute
from torchgate.worker.simulate.gpu.made_up import Value
from torchgate.worker.simulate.gpu.native import Unobserved, gpu
from torchgate.worker.torch_api import ops, patches
from torchgate.worker.torch_api.patching import never_compiled
from torchgate.worker.torch_api.signatures import leaves, mapped, signature_of
from torchgate.worker.torch_api.tensors import is_fake


def follow(cleanup: ExitStack) -> None:
    patches.INDUCTOR_COMPILE.wrap_on_import(cleanup, _compile)
    patches.INDUCTOR_GRAPH_RUN.wrap_on_import(cleanup, _run)
    patches.TRITON_LAUNCH.wrap_on_import(cleanup, _launch)


@never_compiled
def _launch(launch: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Any argument may be written."""
    result = launch(*arguments, **keywords)
    with Unobserved():
        for region in map(contents.region_of, _on_device([arguments, keywords])):
            if region:
                region.doubt()
    return result


def _compile(compile: Callable[..., Any], module: Any, *arguments: Any, **keywords: Any) -> Any:
    program = _Program(module)  # Inductor rewrites the graph in place.
    compiled = compile(module, *arguments, **keywords)
    compiled.torchgate_program = program
    return compiled


def _run(run: Callable[..., Any], compiled: Any, inputs: list[Any]) -> Any:
    """The call empties `inputs`, so that it can free them or write its results into them."""
    program: _Program | None = getattr(compiled, "torchgate_program", None)
    block_masks.waiting.clear()
    with Unobserved():
        regions = mapped(list(inputs), torch.Tensor, contents.region_of)
        changed = {n: regions[n] for n in compiled.mutated_input_idxs}
        results, updates = (
            program.run(regions) if program and not gpu().capturing.value else ([], {})
        )
        if program and gpu().capturing.value:
            block_masks.waiting.extend(each.counts({}) for each in program.masks)
    outputs = run(compiled, inputs)
    with Unobserved():
        for number, region in changed.items():
            if region and not region.on_host:
                region.store(updates.get(number) or Value(region.shape, region.dtype))
        for number, output in enumerate(outputs):
            if _on_device([output]) and not (program and number in program.views_of_inputs):
                value = results[number] if number < len(results) else None
                contents.store(
                    output, value if isinstance(value, Value) else Value((), output.dtype)
                )
    return outputs


def _on_device(values: Any) -> list[Any]:
    return [each for each in leaves(values, torch.Tensor) if each.is_cuda and not is_fake(each)]


class _Program:
    """The part of a functional graph whose values can be known, or are worth making up."""

    def __init__(self, module: Any) -> None:
        nodes = list(module.graph.nodes)
        flex = (
            each for each in nodes if getattr(each.target, "__name__", "") in op_names.FLEX_MASKS
        )
        self.masks = [block_masks.BlockMask(each, module) for each in flex]
        self.inputs = {node: n for n, node in enumerate(n for n in nodes if n.op == "placeholder")}
        self.outputs = list(nodes[-1].args[0])
        self.views_of_inputs = {
            n for n, each in enumerate(self.outputs) if _base(each) in self.inputs
        }
        self.updates = {
            self.inputs[node.args[0]]: node.args[1]
            for node in nodes
            if _name(node) == op_names.COPY_IN_PLACE and node.args[0] in self.inputs
        }
        knowable: set[Any] = set()
        for node in nodes:
            made = leaves([node.meta.get("val")], torch.Tensor)
            small = all(not isinstance(each.numel(), int) or _blank(each).is_small for each in made)
            whole = any(made_up.is_whole(each.dtype) for each in made)
            if whole or (small and knowable.issuperset(node.all_input_nodes)):
                knowable.add(node)
        own = (each for n, each in enumerate(self.outputs) if n not in self.views_of_inputs)
        wanted = knowable.intersection([*own, *self.updates.values()])
        wanted |= {*leaves([each.captured for each in self.masks], torch.fx.Node)}
        for node in reversed(nodes):
            if node in wanted:
                wanted |= knowable.intersection(node.all_input_nodes)
        self.steps = [
            (node, node.target, node.args, node.kwargs)
            for node in nodes
            if node in wanted and node.op == "call_function"
        ]
        used = {each for node in wanted for each in (node, *node.all_input_nodes)}
        self.blanks = {node: mapped(node.meta.get("val"), torch.Tensor, _blank) for node in used}

    def run(self, inputs: list[Any]) -> tuple[list[Any], dict[int, Value]]:
        """The results, and the new values of the inputs that it changes."""
        values = dict(self.blanks)
        for node in values.keys() & self.inputs.keys():
            values[node] = mapped(inputs[self.inputs[node]], contents.Region, _copy_of)
        for node, target, arguments, keywords in self.steps:
            arguments, keywords = mapped([arguments, keywords], torch.fx.Node, values.get)
            # What cannot be worked out, such as Inductor's own random numbers, stays unknown.
            with suppress(RuntimeError, IndexError, TypeError, ValueError):
                values[node] = _call(target, arguments, keywords, values[node])
        block_masks.waiting.extend(each.counts(values) for each in self.masks)
        updates = {number: values[node] for number, node in self.updates.items() if node in values}
        return [values.get(node) for node in self.outputs], updates


def _call(target: Any, arguments: Any, keywords: Any, blank: Any) -> Any:
    if ops.schema_of(target) is None:
        is_arithmetic = getattr(target, "__module__", "") in op_names.PYTHON_ARITHMETIC
        return target(*arguments) if is_arithmetic else blank
    op, results = signature_of(target), leaves([blank], Value)
    given = op.defaults | dict(zip(op.parameters, arguments, strict=False)) | keywords
    if not results:
        return target(*mapped(arguments, Value, Value.in_full)) if op.asks_size else blank
    computed = iter(
        (op.is_torchs_own and not op.written and compute(op, given, results)) or results
    )
    return mapped(blank, Value, lambda _: next(computed))


def _blank(example: Any) -> Value:
    """A size that varies is taken as it was when the graph was compiled."""
    return Value(tuple(map(ops.example_size, example.shape)), example.dtype)


def _copy_of(region: contents.Region) -> Value:
    value = region.load()
    if value.data is None or not value.is_small:
        return Value(value.shape, value.dtype, sample=value.sample)
    return made_up.known(value.data.clone(), value.real)


def _name(node: Any) -> str:
    return ops.name_of(node.target) if ops.schema_of(node.target) else ""


def _base(node: Any) -> Any:
    while isinstance(node, torch.fx.Node) and getattr(node.target, "is_view", False):
        node = node.args[0]
    return node
