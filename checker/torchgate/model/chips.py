"""A chip, as its data sheet describes it. `estimate/chips.py` lists the known ones."""

from __future__ import annotations

from dataclasses import dataclass

# A chip's name is part of a target, and so of a file's name.
CHIP_PATTERN = r"[a-z0-9][a-z0-9_-]{0,39}"
MAX_GPUS_IN_A_HOST = 8


@dataclass(frozen=True)
class Chip:
    name: str
    # What `torch.cuda.get_device_name()` gives.
    label: str
    capability: tuple[int, int]
    multiprocessors: int
    # In bytes, and in bytes a second.
    memory: int
    cache: int
    bandwidth: int
    device: str = "cuda"
