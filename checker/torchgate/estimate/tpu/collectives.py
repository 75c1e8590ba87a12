"""Collectives on the interconnect, costed as in the JAX team's "How to Scale Your Model"."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from torchgate.model.chips import Slice
from torchgate.model.hlo import Array, Computation, Instruction, numbers_in

KINDS = {
    *("all-reduce", "all-gather", "reduce-scatter", "all-to-all"),
    *("collective-permute", "collective-broadcast", "send", "recv"),
}
# From asking for a transfer to its first byte, for HBM and for one hop between chips.
LATENCY = 1.2e-6
_LISTED = re.compile(r"(?:replica_groups|source_target_pairs)=\{\{([\d,{}]+?)\}\}")
_RESHAPED = re.compile(r"replica_groups=\[\d+,(\d+)\]<=\[([\d,]+)\](?:T\(([\d,]+)\))?")
_RESHAPES = ("reshape", "transpose", "convert", "pad")


@dataclass(frozen=True)
class Collective:
    kind: str
    # The whole array on one chip: after a gather, and before a scatter.
    size: int
    chips: int
    # Over how many slices those chips are spread.
    slices: int = 1

    def seconds(self, tpu: Slice) -> float:
        """Each chip exchanges its own part with the other slices, and its slice shares that."""
        if self.kind in ("collective-permute", "send", "recv"):
            rate = tpu.network_bandwidth if self.slices > 1 else tpu.link_bandwidth
            return self.size / rate + LATENCY
        inside = max(self.chips // self.slices, 1)
        part = self.size if self.kind == "all-to-all" else self.size / inside
        once = part * (self.slices - 1) / self.slices / tpu.network_bandwidth
        once += self._in_a_slice(inside, tpu)
        # An all-reduce is a reduce-scatter and then an all-gather.
        return 2 * once if self.kind == "all-reduce" else once

    def _in_a_slice(self, chips: int, tpu: Slice) -> float:
        """The group is taken to be a compact block of the slice, with every link kept busy."""
        if chips < 2:
            return 0.0
        axes = min(len(tpu.topology), int(math.log2(chips)))
        side: float = chips ** (1 / axes)
        # Without rings, a chip in a corner has one link on each axis.
        ways = 2 if tpu.is_torus else 1
        sent = self.size * (chips - 1) / chips / (axes * ways)
        if self.kind == "all-to-all":
            # A quarter of all the data crosses the middle of the block in each direction.
            sent = max(sent, self.size * side / (4 * ways))
        return sent / tpu.link_bandwidth + axes * (side - 1) / ways * LATENCY


def describe(instruction: Instruction, tpu: Slice) -> Collective:
    inputs = [array for operand in instruction.operands for array in operand.arrays]
    size = max(sum(array.size for array in each) for each in (inputs, instruction.arrays))
    groups, chips = _groups(instruction, tpu), tpu.chips // tpu.slices
    slices = max(len({each // chips for each in group}) for group in groups)
    return Collective(instruction.opcode, size, len(groups[0]), slices)


def _groups(instruction: Instruction, tpu: Slice) -> list[Sequence[int]]:
    """Of those that are written as a transposed range, only the first."""
    if listed := _LISTED.search(instruction.attributes):
        return [numbers_in(each) for each in listed[1].split("},{")]
    if not (reshaped := _RESHAPED.search(instruction.attributes)):
        return [range(tpu.chips)]
    sides = numbers_in(reshaped[2])
    order = numbers_in(reshaped[3]) if reshaped[3] else range(len(sides))
    steps = (range(0, math.prod(sides[axis:]), math.prod(sides[axis + 1 :])) for axis in order)
    return [list(map(sum, itertools.islice(itertools.product(*steps), int(reshaped[1]))))]


def form_reduce_scatters(computation: Computation, tpu: Slice) -> None:
    """The partitioner writes one as an all-reduce of which each chip keeps its own slice."""
    for reduction in computation.instructions:
        if reduction.opcode != "all-reduce" or reduction.parts:
            continue
        chain = [reduction]
        while len(chain[-1].users) == 1 and chain[-1].opcode in ("all-reduce", *_RESHAPES):
            chain.append(chain[-1].users[0])
        kept = chain[-1]
        if kept.opcode == "dynamic-slice" and kept.operands[0] is chain[-2]:
            share = -(-chain[-2].elements // len(_groups(reduction, tpu)[0]))
            if kept.elements <= share:
                for each in chain:
                    each.arrays = (Array(each.arrays[0].dtype, kept.arrays[0].dims),)
                reduction.opcode, kept.opcode = "reduce-scatter", "reshape"
