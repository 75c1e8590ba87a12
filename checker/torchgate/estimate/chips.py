"""The chips that torchgate knows, from their makers' data sheets."""

from __future__ import annotations

import difflib
import math
import re
from collections.abc import Iterator, Mapping

from torchgate.model.chips import Chip, Rates, Slice, device_of_chip

_MIB = 1 << 20
_GB = 10**9
# The memory is what nvidia-smi reports, in MiB. Then come the L2 cache in MiB, and GB/s.
_GPUS = (
    ("a100-40", "NVIDIA A100-SXM4-40GB", (8, 0), 108, 40_960, 40, 1555),
    ("a100", "NVIDIA A100-SXM4-80GB", (8, 0), 108, 81_920, 40, 2039),
    ("h100", "NVIDIA H100 80GB HBM3", (9, 0), 132, 81_559, 50, 3350),
    ("h200", "NVIDIA H200", (9, 0), 132, 143_771, 50, 4800),
    ("b200", "NVIDIA B200", (10, 0), 148, 183_359, 126, 8000),
    ("l4", "NVIDIA L4", (8, 9), 58, 23_034, 48, 300),
    ("rtx3090", "NVIDIA GeForce RTX 3090", (8, 6), 82, 24_576, 6, 936),
    ("rtx4090", "NVIDIA GeForce RTX 4090", (8, 9), 128, 24_564, 72, 1008),
    ("rtx5090", "NVIDIA GeForce RTX 5090", (12, 0), 170, 32_607, 96, 1792),
)
# The fields of `Rates`, in TFLOPS and GB/s. The network is a DGX server's, or else 100 Gb/s.
# One H100 SXM of ours reached 798 TFLOPS and 3.0 TB/s. Other server chips are taken to be alike.
# The others' shares are in the fitted constants.
_SERVER = 798 / 989, 3000 / 3350
_RATES = {
    "a100-40": (312, 156, 312, 19.5, 19.5, 32, 300, 25, *_SERVER),
    "a100": (312, 156, 312, 19.5, 19.5, 32, 300, 25, *_SERVER),
    "h100": (989, 495, 1979, 67, 67, 64, 450, 50, *_SERVER),
    "h200": (989, 495, 1979, 67, 67, 64, 450, 50, *_SERVER),
    "b200": (2250, 1100, 4500, 75, 37, 64, 900, 50, *_SERVER),
    "l4": (121, 60, 242, 30.3, 0.47, 32, 32, 12.5, *_SERVER),
    "rtx3090": (71, 35.6, 71, 35.6, 0.56, 32, 32, 12.5, 1, 1),
    "rtx4090": (165.2, 82.6, 330.3, 82.6, 1.29, 32, 32, 12.5, 1, 1),
    "rtx5090": (209.5, 104.8, 419, 104.8, 1.64, 64, 64, 12.5, 1, 1),
}
# From Google's page for each generation: its kind, MiB that a program can use, GB/s, TFLOPS in
# bfloat16, GHz, cores, the matrix unit's width, its gain with int8, and GB/s of one link one way.
_TPUS = {
    "v4": ("TPU v4", 32 * 1024 - 1283, 1200, 275, 1.05, 2, 128, 1, 50),
    "v5e": ("TPU v5 lite", 16 * 1024 - 258, 819, 197, 1.5, 1, 128, 2, 50),
    "v5p": ("TPU v5", 96 * 1024 - 263, 2765, 459, 1.75, 2, 128, 2, 100),
    "v6e": ("TPU v6 lite", 32_256 - 260, 1638, 918, 1.75, 1, 256, 2, 100),
}
# The generations with two cores have an interconnect of three axes, and count cores in a name.
_TOPOLOGIES = {
    1: ((1, 1), (2, 1), (2, 2), (2, 4), (4, 4), (4, 8), (8, 8), (8, 16), (16, 16)),
    2: (
        *((1, 1, 1), (2, 1, 1), (2, 2, 1), (2, 2, 2), (2, 2, 4), (2, 4, 4)),
        *((4, 4, 4), (4, 4, 8), (4, 4, 12), (4, 8, 8)),
    ),
}
# vCPUs for each chip: of AWS's p4d, p5 and p6 and Google's g2-standard-12 and TPU VMs. A desktop
# is taken to have 16 threads.
_HOST_CORES = {
    "a100-40": 12,
    "a100": 12,
    "h100": 24,
    "h200": 24,
    "b200": 24,
    "l4": 12,
    "rtx3090": 16,
    "rtx4090": 16,
    "rtx5090": 16,
    "v4": 60,
    "v5e": 28,
    "v5p": 52,
    "v6e": 45,
}
_SMALLEST_TORUS = {1: 256, 2: 64}


def _slices(generation: str) -> Iterator[Chip]:
    label, memory, bandwidth, flops, clock, cores, width, int8, link = _TPUS[generation]
    for topology in _TOPOLOGIES[cores]:
        count = math.prod(topology)
        name = f"{generation}-{count * cores}"
        rates = flops * 1e12, clock * 1e9, cores, width, int8, link * _GB
        is_torus = count >= _SMALLEST_TORUS[cores]
        tpu = Slice(name.replace("v5e", "v5litepod"), topology, is_torus, *rates)
        yield Chip(
            name, label, memory * _MIB, bandwidth * _GB, tpu=tpu, host_cores=_HOST_CORES[generation]
        )


def _gpus() -> Iterator[Chip]:
    for name, label, capability, cores, memory, cache, bandwidth in _GPUS:
        scales = *[1e12] * 5, *[_GB] * 3, 1, 1
        rates = Rates(*(rate * scale for rate, scale in zip(_RATES[name], scales, strict=True)))
        sizes = memory * _MIB, bandwidth * _GB
        yield Chip(
            name, label, *sizes, capability, cores, cache * _MIB, rates, None, _HOST_CORES[name]
        )


CHIPS = {chip.name: chip for chips in (_gpus(), *map(_slices, _TPUS)) for chip in chips}


def named(name: str, own: Mapping[str, Chip]) -> Chip | None:
    """`own` are the policy's chips. Case and punctuation do not matter, as in "RTX 4090"."""
    chips = {**CHIPS, **own}
    alike = (chip for each, chip in chips.items() if _letters(each) == _letters(name))
    return chips.get(name) or next(alike, None)


def find(name: str, own: Mapping[str, Chip]) -> Chip:
    if chip := named(name, own):
        return chip
    known = {
        _letters(each): each
        for each in (*CHIPS, *own)
        if device_of_chip(each) == device_of_chip(name)
    }
    nearest = [known[each] for each in difflib.get_close_matches(_letters(name), known, 3, 0.5)]
    gpus = (each for each in (*CHIPS, *own) if device_of_chip(each) == "cuda")
    hint = (
        f"the nearest are {', '.join(nearest)}"
        if nearest[1:]
        else f"the chips are {', '.join((*gpus, *(f'{each}-N' for each in _TPUS)))}"
    )
    raise ValueError(
        f"there is no chip {name[:60]!r}; {hint}, and chips: in the policy adds others"
    )


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower().replace("litepod", "e"))
