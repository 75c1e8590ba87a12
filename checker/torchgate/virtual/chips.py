"""Cloud TPU's accelerator types, and what a job sees on each."""

from __future__ import annotations

import difflib
import math
import re
from dataclasses import dataclass
from typing import Literal

Generation = Literal["v4", "v5e", "v5p", "v6e", "tpu7x"]

MIB = 2**20
GIB = 2**30


@dataclass(frozen=True)
class Slice:
    name: str
    generation: Generation
    chips: int
    devices: int  # as a job sees them
    topology: str  # the chips along each axis, such as "2x4"
    capacity: int  # the bytes of HBM that programs may use on one device

    @property
    def cloud_name(self) -> str:
        """The name as a TPU host reports it."""
        return self.name.replace("v5e", "v5litepod")


@dataclass(frozen=True)
class _Chip:
    counted: int  # what one chip adds to the number in a name: its cores, or 1
    devices: int
    capacity: int
    topologies: tuple[str, ...]


_FLAT = ("1x1", "2x2", "2x4", "4x4", "4x8", "8x8", "8x16", "16x16")
_SOLID = (
    *("1x1x1", "2x2x1", "2x2x2", "2x2x4", "2x4x4"),
    *("4x4x4", "4x4x8", "4x4x12", "4x8x8"),
)

# A capacity is the HBM less the reserve that the compiler names when a program does not fit.
# Reserves differ by some MiB between releases of libtpu. These are from 0.0.24, and tpu7x's 0.0.55.
_CHIPS: dict[Generation, _Chip] = {
    "v4": _Chip(2, 1, 32 * GIB - 1283 * MIB, _SOLID),
    "v5e": _Chip(1, 1, 16 * GIB - 258 * MIB, _FLAT),
    "v5p": _Chip(2, 1, 96 * GIB - 263 * MIB, _SOLID),
    "v6e": _Chip(1, 1, 31 * GIB + 512 * MIB - 260 * MIB, _FLAT),
    "tpu7x": _Chip(2, 2, 95 * GIB - 269 * MIB, _SOLID),
}


def _slice(generation: Generation, topology: str) -> Slice:
    chip = _CHIPS[generation]
    chips = math.prod(map(int, topology.split("x")))
    name = f"{generation}-{chips * chip.counted}"
    return Slice(name, generation, chips, chips * chip.devices, topology, chip.capacity)


SLICES = tuple(_slice(name, each) for name, chip in _CHIPS.items() for each in chip.topologies)


def parse(name: str) -> Slice:
    """The slice of a type such as "v6e-16". For an unknown type, ValueError names the nearest."""
    spelled = name.strip().lower().replace("v5litepod", "v5e")
    for known in SLICES:
        if known.name == spelled:
            return known
    nearest = ", ".join(_nearest(spelled))
    raise ValueError(f"{name!r} is not a known TPU type. The nearest are {nearest}.")


def roomier(slice: Slice) -> Slice | None:
    """A slice with as many devices and more memory on each, if there is one."""
    larger = (s for s in SLICES if s.generation == "v5p" and s.capacity > slice.capacity)
    return next((s for s in larger if s.devices == slice.devices), None)


def _nearest(name: str) -> list[str]:
    family, _, size = name.partition("-")
    wanted = int(size) if re.fullmatch(r"[1-9][0-9]{0,8}", size) else 1

    def distance(known: Slice) -> tuple[float, float]:
        likeness = difflib.SequenceMatcher(None, family, known.generation).ratio()
        return -likeness, abs(math.log(int(known.name.partition("-")[2]) / wanted))

    return [known.name for known in sorted(SLICES, key=distance)[:3]]
