"""Gives values to what an op has written. The native hook calls it once the op has returned.

- Up to 65,536 floats or 1 Mi whole numbers, made from such tensors: Real. The CPU's kernels compute
  them, also behind `torch.compile` and CUDA graphs. Random numbers differ from a GPU's.
- Other floats, and absent weights: Made up, between 0 and 1. A loss is finite, GradScaler skips no
  step, and a matrix has its factors.
- What `topk`, `argmax`, `sort` or `multinomial` picks among those: Each candidate in turn, from the
  middle. Tokens spread evenly over experts, and `generate` runs to its length.
- Larger masks and whole numbers: Judged from a sample of 256.
- What your own Triton kernel or extension writes: Made up.
"""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache
from typing import Any

import torch

from torchgate.trace import op_names
from torchgate.virtual.cuda.records import MAX_WHOLE_NUMBERS, Caller, Contents
from torchgate.worker.simulate.gpu import contents, reads
from torchgate.worker.simulate.gpu.computing import compute
from torchgate.worker.simulate.gpu.contents import Region, region_of
from torchgate.worker.simulate.gpu.made_up import Value, known
from torchgate.worker.simulate.gpu.native import Unobserved, gpu
from torchgate.worker.torch_api import factories, patches, patching
from torchgate.worker.torch_api.signatures import Signature, leaves, mapped, signature_named
from torchgate.worker.torch_api.tensors import is_fake

_SCHEMA = "give_values(str op, str overload, Any arguments, Any results, int caller) -> Any"
# An op, its arguments with regions for tensors, and the regions that it writes.
_Call = tuple[Signature, dict[str, Any], list[Region]]
_captured: dict[int, list[_Call]] = defaultdict(list)


@cache
def install() -> object:
    """For the rest of the process, which must keep what is returned."""
    library = patching.define_op(_SCHEMA, _give_values)
    gpu().hooks.gpu_hook_ops()
    gpu().on_replay = _replay
    for patch in patches.TRIANGLE_INDICES:
        patch.wrap(ExitStack(), _also_on_host)
    return library


@patching.never_compiled
def _also_on_host(make: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """For a factory with a kernel of its own, which the native hook cannot get below."""
    result = make(*arguments, **keywords)
    with Unobserved():
        if result.is_cuda and not is_fake(result) and result.numel() <= MAX_WHOLE_NUMBERS:
            contents.store(result, known(make(*arguments, **keywords | {"device": "cpu"}), True))
    return result


def _give_values(
    name: str, overload: str, given: Sequence[Any], results: Sequence[Any], caller: int
) -> object:
    """A tuple holds the op's result. Otherwise it says whether an outer op need try no further."""
    with Unobserved():
        if name in (op_names.SCALAR_READ, op_names.EQUAL):
            value = contents.load(given[0]) if name == op_names.SCALAR_READ else _equal(*given)
            if caller != Caller.OP_WITH_KERNELS:
                reads.note(value, sys._getframe(), steers=caller == Caller.OP)
            return (value.in_full().item(),)
        op = signature_named(name, overload)
        arguments = dict(zip(op.parameters, given, strict=True))
        written = leaves([arguments[each] for each in op.written], torch.Tensor)
        written += op.fresh(results)
        regions = mapped(arguments, torch.Tensor, region_of)
        targets = leaves(mapped(written, torch.Tensor, region_of), Region)
        if graph := gpu().capturing.value:
            _captured[graph].append((op, regions, targets))
            # Nothing runs yet, so what it changes in place keeps its values.
            for each in leaves(mapped(op.fresh(results), torch.Tensor, region_of), Region):
                each.doubt()
            return True
        values = _computed(op, regions, targets)
        if op.sized_by_values and name != op_names.INDEX and values and len(written) == len(values):
            reads.note(values[0], sys._getframe(), steers=True)
            targets = [_resized(*pair) for pair in zip(written, values, strict=True)]
        elif name == op_names.COPY_IN_PLACE and targets and targets[0].on_host:
            reads.note(contents.load(given[1]), sys._getframe())
        _store(op, targets, values)
        return values is not None or not op.is_torchs_own


def _equal(first: Any, second: Any) -> Value:
    """Values that are not known are taken to be equal."""
    a, b = contents.load(first), contents.load(second)
    if a.data is None or b.data is None:
        return Value((), torch.bool)
    return known(factories.tensor(torch.equal(a.data, b.data)), a.real and b.real)


def _computed(op: Signature, regions: dict[str, Any], targets: list[Region]) -> list[Value] | None:
    """Another library's op would run the user's code a second time."""
    if not op.is_torchs_own:
        return None
    changed = leaves([regions[each] for each in op.written], Region)
    arguments = mapped(regions, Region, Region.load)
    for name in set(op.written) - op.unread:
        arguments[name] = mapped(regions[name], Region, Region.load_to_change)
    taken = {each.address for each in leaves(regions, Region)}
    for result in targets[len(changed) :]:
        if not (result.on_host or result.address in taken):
            result.mark(Contents.UNSET)  # The rest of its storage was the kernel's own.
    return compute(
        op, arguments, [Value(each.shape, each.dtype) for each in targets[len(changed) :]]
    )


def _store(op: Signature, targets: list[Region], values: list[Value] | None) -> None:
    for number, target in enumerate(targets):
        if not target.on_host or op.name == op_names.COPY_IN_PLACE:
            target.store(values[number] if values else Value(target.shape, target.dtype))


def _resized(tensor: Any, value: Value) -> Region:
    """The kernel read a length of 0 from the device, and sized its result by that."""
    if tuple(tensor.shape) != value.shape and tensor.dim() == len(value.shape):
        tensor.resize_(value.shape)
    region = region_of(tensor)
    assert region
    return region


def _replay(graph: int) -> None:
    with Unobserved():
        for op, regions, targets in _captured[graph]:
            _store(op, targets, _computed(op, regions, targets))
