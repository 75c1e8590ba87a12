"""Recognises collectives in each form that the compiler gives them, and times them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

from torchgate.virtual.cost.chips import TRANSFER_LATENCY, Chip
from torchgate.virtual.cost.program import Instruction

KINDS = {
    "all-reduce": "all-reduce",
    "all-reduce-start": "all-reduce",
    "all-gather": "all-gather",
    "all-gather-start": "all-gather",
    "reduce-scatter": "reduce-scatter",
    "all-to-all": "all-to-all",
    "ragged-all-to-all": "all-to-all",
    "collective-permute": "collective-permute",
    "collective-permute-start": "collective-permute",
    "collective-broadcast": "collective-permute",
}

# An asynchronous fusion repeats its collective in its start, in each fusion that runs beside it,
# and in its end.
Phase = Literal["whole", "start", "middle", "done"]


@dataclass(frozen=True)
class Collective:
    kind: str
    phase: Phase
    # The whole array on one device: after a gather, and before a scatter.
    size: int
    devices: int
    instruction: Instruction

    def seconds(self, chip: Chip) -> float:
        """Assume that the group is a compact block of the mesh, with every link kept busy."""
        devices = self.devices
        if self.kind == "collective-permute":
            return self.size / chip.link_rate + TRANSFER_LATENCY
        if devices < 2:
            return 0.0
        axes = min(chip.axes, int(math.log2(devices)))
        side: float = devices ** (1 / axes)
        # Without rings, a device in a corner has one link on each axis.
        ways = 2 if devices >= chip.torus else 1
        sent = self.size * (devices - 1) / devices / (axes * ways)
        if self.kind == "all-to-all":
            # A quarter of all the data crosses the middle of the mesh in each direction.
            sent = max(sent, self.size * side / (4 * ways))
        once = sent / chip.link_rate + axes * (side - 1) / ways * TRANSFER_LATENCY
        # An all-reduce is a reduce-scatter and then an all-gather.
        return 2 * once if self.kind == "all-reduce" else once


def find_collectives(instruction: Instruction, all_devices: int) -> list[Collective]:
    parts = [instruction, *instruction.inside()]
    found = [part for part in parts if part.opcode in KINDS]
    if not found:
        return []
    phase = _phase(instruction, {part.target for part in parts})
    return [_describe(part, part is not instruction, phase, all_devices) for part in found]


def _phase(instruction: Instruction, targets: set[str]) -> Phase:
    if instruction.opcode.endswith("-start") or "AsyncCollectiveStart" in targets:
        return "start"
    if "AsyncCollectiveDone" in targets:
        return "done"
    return "middle" if b'"continuation_config"' in instruction.config else "whole"


def _describe(part: Instruction, fused: bool, phase: Phase, all_devices: int) -> Collective:
    kind, devices = KINDS[part.opcode], part.group_size or all_devices
    inputs = part.operands
    if kind == "collective-permute" or part.opcode == "ragged-all-to-all":
        # The other operands are buffers and offsets.
        inputs = inputs[:1]
    if fused and kind == "all-reduce" and _only_sliced(part):
        # The TPU's reduce-scatter. How far it pads its input depends on the algorithm.
        kind = "reduce-scatter"
        inputs = [value.operands[0] if value.opcode == "pad" else value for value in inputs]
    size = sum(value.shape.size for value in inputs) * (devices if kind == "all-gather" else 1)
    return Collective(kind, phase, size, devices, part)


def _only_sliced(value: Instruction) -> bool:
    return bool(value.users) and all(
        user.opcode == "dynamic-slice"
        or (user.opcode in ("bitcast", "get-tuple-element") and _only_sliced(user))
        for user in value.users
    )
