"""A chip, as its data sheet describes it. `estimate/chips/` has a file for each known one."""

from __future__ import annotations

import math
import re
import zlib
from dataclasses import dataclass, replace

# A chip's name is part of a target, and so of a file's name.
CHIP_PATTERN = r"[a-z0-9][a-z0-9_-]{0,39}"
MAX_GPUS_IN_A_HOST = 8
# For one communicator of two GPUs, as ai-dynamo's aiconfigurator observed it.
NCCL_BUFFERS = 342 << 20
# In `methods`: the digest of the chip that estimates were made for.
PRICES = "prices"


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
    # The same from one chip to other slices, and how many slices of this topology a job has.
    network_bandwidth: float
    slices: int = 1

    @property
    def chips(self) -> int:
        return math.prod(self.topology) * self.slices


@dataclass(frozen=True)
class Rates:
    """A GPU's FLOPs a second without sparsity, and its bytes a second in one direction."""

    # On the tensor cores, with sums in 32 bits. One that it lacks is 0.
    half: float
    tf32: float
    float8: float
    int8: float
    float4: float
    # On the ordinary cores, unless the tensor cores are faster.
    float32: float
    float64: float
    # To the host, to the other GPUs in it, and to other hosts.
    bus: float
    link: float
    network: float


@dataclass(frozen=True)
class KernelCost:
    """An entry of the policy's `kernels`. The FLOPs and the bytes are formulas."""

    pattern: str
    flops: str = ""
    bytes: str = ""
    seconds: float = 0.0
    precision: str = ""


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
    # The bytes of its memory that CUDA's context takes, and how many GPUs can share its links.
    context: int = 0
    linked: int = MAX_GPUS_IN_A_HOST
    # In watts: what its rates were measured at, and what it is limited to.
    rated_power: float = 0.0
    power: float = 0.0
    # The name of its constants in `estimate/gpu/fitted.py`.
    timed_as: str = ""
    # From the policy: what one costs for an hour.
    price: float = 0.0
    # From the policy: a factor for the time of each kind of kernel, and the declared costs.
    corrections: tuple[tuple[str, float], ...] = ()
    kernels: tuple[KernelCost, ...] = ()

    @property
    def flops(self) -> float:
        """In bfloat16, by the data sheet."""
        return self.tpu.flops if self.tpu else self.rates.half if self.rates else 0.0

    def capacity(self, groups: int = 0) -> int:
        """What torch can allocate, in a process that uses so many of NCCL's communicators."""
        return self.memory - self.context - groups * NCCL_BUFFERS

    @property
    def digest(self) -> int:
        """Of all that bears on an estimate."""
        priced = replace(self, name="", label="", memory=0, context=0, host_cores=0, price=0)
        return zlib.crc32(repr(priced).encode()) % 10**6 + 2

    @property
    def device(self) -> str:
        return "xla" if self.tpu else "cuda"


def device_of_chip(name: object) -> str:
    """A TPU's name starts with its generation, so a workload's file needs no list of chips."""
    return "xla" if re.match(r"\s*v[2-9]", str(name), re.IGNORECASE) else "cuda"
