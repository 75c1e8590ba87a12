"""The chips that torchgate knows, from their makers' data sheets."""

from __future__ import annotations

import difflib
import re
from collections.abc import Mapping

from torchgate.model.chips import Chip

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
CHIPS = {
    name: Chip(name, label, capability, cores, memory * _MIB, cache * _MIB, bandwidth * _GB)
    for name, label, capability, cores, memory, cache, bandwidth in _GPUS
}


def named(name: str, own: Mapping[str, Chip]) -> Chip | None:
    """`own` are the policy's chips. Case and punctuation do not matter, as in "RTX 4090"."""
    chips = {**CHIPS, **own}
    alike = (chip for each, chip in chips.items() if _letters(each) == _letters(name))
    return chips.get(name) or next(alike, None)


def find(name: str, own: Mapping[str, Chip]) -> Chip:
    if chip := named(name, own):
        return chip
    known = {_letters(each): each for each in (*CHIPS, *own)}
    nearest = [known[each] for each in difflib.get_close_matches(_letters(name), known, 3, 0.5)]
    hint = (
        f"the nearest are {', '.join(nearest)}"
        if nearest[1:]
        else f"the chips are {', '.join(known.values())}"
    )
    raise ValueError(
        f"there is no chip {name[:60]!r}; {hint}, and chips: in the policy adds others"
    )


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
