"""The registry of kernel costs: a file for each family of ops, which describes their kernels.

What prices depend on:

- Matmuls: Precision, alignment, and waves of tiles over the multiprocessors. A grouped one goes by
  expert.
- Convolutions: The same, by groups, and with the transposes that channels-first tensors need.
- Attention of torch, flash-attn and xformers: Its backend and its blocks of scores, less those that
  a causal mask or a window skips.
- Triton kernels: yours, a library's, Inductor's and flex attention: Their IR, grid and arguments:
  loads, stores, dots, special functions, atomics and the trips of loops.
- Quantized ops, FFTs, solvers, sorts and indexing: A formula for each family.
- Other ops of torch: Bytes, elements, the pattern of access and the launch's grid. What a recent
  kernel touched may be in the cache.
- A custom op: The ops and kernels that it runs.
- Copies: The bus, or the host's speed for pageable memory.
- Collectives: A ring, a tree or NVLS, at a rate that grows with the size. The group's ranks decide
  what goes over NVLink, and what over the network.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

from torchgate.analysis.kernels import (
    attention,
    convolutions,
    declared,
    ffts,
    indexing,
    matmuls,
    quantized,
    solvers,
    sorts,
    sweeps,
    vision,
)
from torchgate.analysis.kernels.launched import Launched
from torchgate.analysis.traffic import bytes_moved
from torchgate.estimate.gpu.kernels import Counted, Grid, Kernel, Matmul, Traffic, Unpriced
from torchgate.estimate.gpu.triton import counting, ir
from torchgate.model.chips import KernelCost
from torchgate.trace import op_names
from torchgate.trace.calls import Call
from torchgate.trace.entries import CudaCall
from torchgate.virtual.cuda.records import RECENT_OPS, Kind

_FAMILIES = (quantized, solvers, matmuls, convolutions, attention, ffts, sorts, indexing, vision)
_LIBRARY = re.compile(r"cublas|cudnn|cufft|cusolver|cusparse")
# Inductor names a kernel after its kind, and after the ops in it.
GENERATED = re.compile(r"triton_(poi|for|red|per|spl|tem)_")
# The least that one thread of an unknown kernel does.
_LEAST_INSTRUCTIONS = 10
_UNKNOWN_LOOP = "A loop's length depends on data that is not known here, so it counts once."


def libraries_in(records: Iterable[CudaCall]) -> frozenset[str]:
    return frozenset(found[0] for each in records if (found := _LIBRARY.match(each.function)))


def of_op(
    call: Call, ages: Sequence[int], records: Sequence[CudaCall], costs: Sequence[KernelCost]
) -> list[Kernel]:
    """`costs` are the policy's. A custom op also has the kernels of the ops that it calls."""
    moved = bytes_moved(call)
    cold = (e.extent for e, age in zip(call.inputs, ages, strict=False) if age > RECENT_OPS)
    inside: list[Kernel] = []
    opened: list[list[CudaCall]] = [[]]
    for each in records:
        if each.kind == Kind.INNER and not each.inner:
            opened.append([])
        elif each.inner:
            old = dict(zip(call.inputs, ages, strict=False))
            own_ages = [old.get(tensor, 0) for tensor in each.inner.inputs]
            inside += of_op(each.inner, own_ages, opened.pop(), costs)
        elif each.triton:
            inside += [of_launch(each, costs)] * each.times
        elif each.kind == Kind.KERNEL and not each.function.startswith("nccl"):
            opened[-1].append(each)
    own = [each for level in opened for each in level]
    op = Launched(
        call,
        Traffic(moved, min(sum(cold), moved)),
        sum(each.times for each in own),
        tuple(Grid(each.detail, each.size, each.times) for each in own if each.detail),
        libraries_in(own),
        any(isinstance(each, Matmul) for each in inside),
    )
    if cost := declared.find(call.name, call.declared, costs):
        return [declared.kernel(cost, call.named, _unpriced(op, own))]
    if own and all(declared.find(each.name, each.declared, costs) for each in own):
        return inside + [of_launch(each, costs) for each in own for _ in range(each.times)]
    return inside + (described(op) or [_unpriced(op, own)] if own else [])


def described(op: Launched) -> list[Kernel]:
    """By the op's family, its formula for FLOPs or its pattern. It is empty if none fits."""
    for describe in _describers(op.call.name):
        # Another release of a library may give its op other arguments.
        with suppress(AttributeError, LookupError, TypeError, ValueError, ZeroDivisionError):
            if found := list(describe(op)):
                return found
    if not op.calls_matmul and (found := list(matmuls.by_flops(op))):
        return found
    is_heavy = op_names.may_be_heavy(op.call.name) and op.call.flops is None
    return [] if is_heavy or "cusolver" in op.libraries else [sweeps.sweep(op)]


@cache
def _describers(name: str) -> list[Callable[[Launched], Iterable[Kernel]]]:
    every = (each for family in _FAMILIES for each in family.FAMILY.items())
    return [describe for ops, describe in every if re.fullmatch(ops, name)]


def _unpriced(op: Launched, records: Sequence[CudaCall]) -> Unpriced:
    call = op.call
    name = call.short_name if op_names.is_torchs_own(call.name) else call.name
    least = Counted(name, op.traffic, instructions=op.elements, launches=max(op.launches, 1))
    code = declared.digest(sorted({(each.function, each.code) for each in records}))
    return Unpriced(least, code, declared.digest(*map(str, call.inputs), op.launches, op.grids))


def of_launch(record: CudaCall, costs: Sequence[KernelCost]) -> Kernel:
    """One launch of a Triton kernel, or of any kernel outside an op."""
    name = record.name
    if not (launch := record.triton):
        least = Counted(name, Traffic(0), instructions=record.size * _LEAST_INSTRUCTIONS)
        digests = declared.digest(record.function, record.code), declared.digest(record.size)
        unknown = Unpriced(least, *digests, is_sized=bool(record.size))
    else:
        generated = GENERATED.match(name)
        short = "flex_attention" if ir.FLEX in launch.code else ""
        least = counting.counted(launch, short or (generated[0][:-1] if generated else name))
        moved = least.traffic.moved
        least = replace(least, traffic=Traffic(moved, min(record.size, moved)))
        if not (least.is_partial or record.declared or costs):
            return least
        numbers = (each for each in launch.arguments if isinstance(each, int))
        digests = ir.parsed(launch.code).digest, declared.digest(launch.grid, *numbers)
        unknown = Unpriced(least, *digests, _UNKNOWN_LOOP)
    if cost := declared.find(name, record.declared, costs):
        return declared.kernel(cost, record.arguments, unknown)
    return unknown if least.is_partial or not launch else least
