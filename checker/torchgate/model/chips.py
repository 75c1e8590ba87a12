"""A chip, as its data sheet describes it. `estimate/chips.py` lists the known ones."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

# A chip's name is part of a target, and so of a file's name.
CHIP_PATTERN = r"[a-z0-9][a-z0-9_-]{0,39}"
MAX_GPUS_IN_A_HOST = 8


@dataclass(frozen=True)
class Slice:
    """What only a TPU has. Its rates are those of one chip."""

    accelerator_type: str
    # How many chips lie along each axis of the interconnect, and whether its ends are joined.
    topology: tuple[int, ...]
    is_torus: bool
    flops: float
    hertz: float
    cores: int
    matrix_width: int
    # How many times faster the matrix unit multiplies 8-bit integers.
    int8_speedup: int
    # Bytes a second over one link, in one direction.
    link_bandwidth: float

    @property
    def chips(self) -> int:
        return math.prod(self.topology)


@dataclass(frozen=True)
class Chip:
    name: str
    # What `torch.cuda.get_device_name()` or `xla_device_kind()` gives.
    label: str
    # In bytes, and in bytes a second.
    memory: int
    bandwidth: int
    # Of a GPU.
    capability: tuple[int, int] = (0, 0)
    multiprocessors: int = 0
    cache: int = 0
    tpu: Slice | None = None

    @property
    def device(self) -> str:
        return "xla" if self.tpu else "cuda"


def device_of_chip(name: object) -> str:
    """A TPU's name starts with its generation, so a workload's file needs no list of chips."""
    return "xla" if re.match(r"\s*v[2-9]", str(name), re.IGNORECASE) else "cuda"
