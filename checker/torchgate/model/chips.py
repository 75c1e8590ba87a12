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
class Rates:
    """A GPU's FLOPs a second without sparsity, and its bytes a second in one direction."""

    # On the tensor cores, with sums in float32.
    bfloat16: float
    tf32: float
    float8: float
    # On the ordinary cores, unless the tensor cores are faster.
    float32: float
    float64: float
    # To the host, to the other GPUs in it, and to other hosts.
    bus: float
    link: float
    network: float
    # The shares of its FLOPs and of its memory's bandwidth that it keeps up.
    sustained_flops: float = 1.0
    sustained_bandwidth: float = 1.0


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
    rates: Rates | None = None
    tpu: Slice | None = None
    # The CPU threads that its host has for each chip.
    host_cores: int = 12

    @property
    def flops(self) -> float:
        """In bfloat16, by the data sheet."""
        return self.tpu.flops if self.tpu else self.rates.bfloat16 if self.rates else 0.0

    @property
    def device(self) -> str:
        return "xla" if self.tpu else "cuda"


def device_of_chip(name: object) -> str:
    """A TPU's name starts with its generation, so a workload's file needs no list of chips."""
    return "xla" if re.match(r"\s*v[2-9]", str(name), re.IGNORECASE) else "cuda"
