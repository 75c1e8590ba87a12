"""Collectives on the interconnect, costed as in the JAX team's "How to Scale Your Model"."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

from torchgate.model.chips import Slice
from torchgate.model.hlo import Array, Computation, Instruction, numbers_in

KINDS = {
    *("all-reduce", "all-gather", "reduce-scatter", "all-to-all"),
    *("collective-permute", "collective-broadcast", "send", "recv"),
}
# From asking for a transfer to its first byte, for HBM and for one hop between chips.
LATENCY = 1.2e-6
_GROUPS = re.compile(r"replica_groups=(?:\{\{([\d,]+)|\[\d+,(\d+)\])")
_RESHAPES = ("reshape", "transpose", "convert", "pad")


@dataclass(frozen=True)
class Collective:
    kind: str
    # The whole array on one chip: after a gather, and before a scatter.
    size: int
    chips: int

    def seconds(self, tpu: Slice) -> float:
        """The group is taken to be a compact block of the slice, with every link kept busy."""
        if self.kind in ("collective-permute", "send", "recv"):
            return self.size / tpu.link_bandwidth + LATENCY
        if self.chips < 2:
            return 0.0
        axes = min(len(tpu.topology), int(math.log2(self.chips)))
        side: float = self.chips ** (1 / axes)
        # Without rings, a chip in a corner has one link on each axis.
        ways = 2 if tpu.is_torus else 1
        sent = self.size * (self.chips - 1) / self.chips / (axes * ways)
        if self.kind == "all-to-all":
            # A quarter of all the data crosses the middle of the block in each direction.
            sent = max(sent, self.size * side / (4 * ways))
        once = sent / tpu.link_bandwidth + axes * (side - 1) / ways * LATENCY
        # An all-reduce is a reduce-scatter and then an all-gather.
        return 2 * once if self.kind == "all-reduce" else once


def describe(instruction: Instruction, tpu: Slice) -> Collective:
    inputs = [array for operand in instruction.operands for array in operand.arrays]
    size = max(sum(array.size for array in each) for each in (inputs, instruction.arrays))
    return Collective(instruction.opcode, size, _group_size(instruction, tpu))


def _group_size(instruction: Instruction, tpu: Slice) -> int:
    if not (groups := _GROUPS.search(instruction.attributes)):
        return tpu.chips
    return len(numbers_in(groups[1])) if groups[1] else int(groups[2])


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
            share = -(-chain[-2].elements // _group_size(reduction, tpu))
            if kept.elements <= share:
                for each in chain:
                    each.arrays = (Array(each.arrays[0].dtype, kept.arrays[0].dims),)
                reduction.opcode, kept.opcode = "reduce-scatter", "reshape"
