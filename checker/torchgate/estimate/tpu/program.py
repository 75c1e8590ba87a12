"""What one execution of a partitioned program takes on one chip."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from torchgate.estimate import host
from torchgate.estimate.events import Bound
from torchgate.estimate.tpu import (
    arithmetic,
    collectives,
    costs,
    fusion,
    liveness,
    loops,
    offloading,
)
from torchgate.estimate.tpu.collectives import LATENCY, Collective
from torchgate.estimate.tpu.liveness import Buffer, Schedule
from torchgate.estimate.tpu.tiles import padded_size
from torchgate.model.chips import Chip, Slice
from torchgate.model.hlo import Array, Computation, Instruction, Module, numbers_in

_DONORS = re.compile(r"buffer_donor=\{(.*?\)) \}")
_PARAMETER = re.compile(r"\((\d+), \{(\d*)\}")
_ALIAS = re.compile(r"\{(\d*)\}: \((\d+), \{(\d*)\}, (?:may|must)-alias\)")
_SHARDING = re.compile(r"\{(?:replicated|manual|maximal|devices=\[([\d,]+)\]([^{}]*))")
_CONTROL_FLOW = ("while", "conditional", "call")
_REARRANGING = ("convert", "copy", "reshape", "transpose", "dynamic-slice", "all-gather")


@dataclass(frozen=True)
class Work:
    """A kernel or a collective. `seconds` is for each of the `times` that it runs."""

    name: str
    instruction: Instruction
    seconds: float
    bound: Bound
    times: int = 1
    collective: Collective | None = None
    # How many times the matrix unit goes over a matmul.
    passes: int = 1
    # For an all-gather: so many works just before it can run while it does.
    lead: int = 0


@dataclass(frozen=True)
class Argument:
    instruction: Instruction
    array: Array
    # Into how many pieces the whole array is cut, and whether several chips all hold one.
    pieces: int
    is_replicated: bool


@dataclass(frozen=True)
class Estimate:
    work: tuple[Work, ...]
    arguments: tuple[Argument, ...]
    # The results that are written over an argument, in bytes of the whole array on all chips.
    aliased: tuple[int, ...]
    # The bytes of its other results.
    new_results: int
    # What it needs beside its arguments. Those results are part of it.
    schedule: Schedule
    barriers: int


def estimate(module: Module, chip: Chip) -> Estimate:
    assert chip.tpu
    for computation in module.computations:
        collectives.form_reduce_scatters(computation, chip.tpu)
    arguments, results = _arguments(module), module.entry.root.arrays
    aliased = _aliased(module, arguments)
    work, schedule = _analysed(module.entry, tuple(aliased), chip, chip.tpu)
    return Estimate(
        tuple(work),
        arguments,
        tuple(each.array.size * each.pieces for each in aliased.values()),
        sum(padded_size(array) for index, array in enumerate(results) if index not in aliased),
        schedule,
        sum(i.opcode == "opt-barrier" for each in module.computations for i in each.instructions),
    )


def _analysed(
    computation: Computation, in_place: tuple[int, ...], chip: Chip, tpu: Slice
) -> tuple[list[Work], Schedule]:
    kernels = fusion.kernels_of(computation)
    work: dict[fusion.Kernel, list[Work]] = defaultdict(list)
    inner: dict[fusion.Kernel, tuple[Buffer, ...]] = {}
    for kernel in (each for each in kernels if not each.is_view):
        root = kernel.root
        if root.opcode in _CONTROL_FLOW:
            work[kernel], inner[kernel] = _control_flow(root, chip, tpu)
        elif root.opcode in collectives.KINDS:
            found = collectives.describe(root, tpu)
            work[kernel] = [Work(root.opcode, root, found.seconds(tpu), "network", 1, found)]
        elif offloading.is_transfer(root):
            work[kernel] = [Work("offload", root, root.arrays[0].size / host.BANDWIDTH, "bus")]
        else:
            passes = arithmetic.passes(kernel.matmul) if kernel.matmul else 1
            main, cost = kernel.matmul or root, costs.cost(kernel, chip, tpu)
            work[kernel] = [Work(costs.name_of(kernel), main, *cost, passes=passes)]
    schedule = liveness.schedule(kernels, computation.root, in_place, inner)
    return list(_in_order(schedule.order, work)), schedule


def _in_order(
    order: Sequence[fusion.Kernel], work: Mapping[fusion.Kernel, list[Work]]
) -> Iterator[Work]:
    """The compiler starts an all-gather as soon as its operand can be ready."""
    done = 0
    # After how many works each value could be there. A cast or a copy can move up with its user.
    ready: dict[Instruction, int] = {}
    for kernel in order:
        start = max((ready[each] for each in kernel.inputs), default=0)
        for each in work[kernel]:
            is_gather = each.name == "all-gather" == kernel.root.opcode
            yield replace(each, lead=done - start) if is_gather else each
        done += len(work[kernel])
        moves_up = kernel.is_view or all(each.opcode in _REARRANGING for each in kernel.body)
        ready |= dict.fromkeys(kernel.outputs, start if moves_up else done)


def _control_flow(
    instruction: Instruction, chip: Chip, tpu: Slice
) -> tuple[list[Work], tuple[Buffer, ...]]:
    """A loop of unknown length counts once, as unmodelled. Of branches, the slowest counts."""
    called = [
        _analysed(each, tuple(range(len(each.root.arrays))), chip, tpu)
        for each in instruction.calls
    ]
    peak = max((each for _, each in called), key=lambda each: max(each.levels)).at_peak
    if instruction.opcode != "while":
        return max((w for w, _ in called), key=lambda w: sum(e.seconds * e.times for e in w)), peak
    body = [each for work, _ in called for each in work] or [
        Work("while", instruction, LATENCY, "memory")
    ]
    if (trips := loops.trip_count(instruction)) is None:
        return [replace(each, bound="unmodelled", name="while") for each in body], peak
    return [replace(each, times=each.times * trips) for each in body], peak


def _arguments(module: Module) -> tuple[Argument, ...]:
    """torch_xla passes a great many arguments as one tuple."""
    is_partitioned = "num_partitions=" in module.header
    parameters = [each for each in module.entry.instructions if each.opcode == "parameter"]
    arguments = []
    for parameter in sorted(parameters, key=lambda each: int(each.literal)):
        parts = {each.numbers("index")[0]: each for each in parameter.users if parameter.parts}
        shardings = _SHARDING.findall(parameter.attributes)
        for index, array in enumerate(parameter.arrays):
            tiles, rest = shardings[index] if shardings[index:] else ("", "")
            pieces = math.prod(numbers_in(tiles)[: -1 if "last_tile_dim" in rest else None])
            is_replicated = is_partitioned and pieces == 1
            arguments.append(Argument(parts.get(index, parameter), array, pieces, is_replicated))
    return tuple(arguments)


def _aliased(module: Module, arguments: tuple[Argument, ...]) -> dict[int, Argument]:
    """By a result's position. The compiler gives each donated argument to one of its size."""
    aliased = {
        int(position or 0): arguments[int(index or number)]
        for position, number, index in _ALIAS.findall(module.header)
    }
    donors = _DONORS.search(module.header)
    spare: dict[int, list[Argument]] = defaultdict(list)
    for number, index in _PARAMETER.findall(donors[1] if donors else ""):
        spare[(donor := arguments[int(index or number)]).array.size].append(donor)
    for position, array in enumerate(module.entry.root.arrays):
        if spare[array.size] and position not in aliased:
            aliased[position] = spare[array.size].pop()
    return aliased
