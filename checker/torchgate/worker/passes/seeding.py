"""Gives every pass the same random numbers, also from generators that the program does not seed."""

from __future__ import annotations

import os
import random
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from types import FrameType
from typing import Any

from torchgate.worker.lines import frames
from torchgate.worker.torch_api import patches

# It stands in for the system's entropy.
_entropy = random.Random(0)


def seed() -> None:
    _replace_entropy()
    _entropy.seed(0)
    random.seed(0)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(0)
    # A forked process takes up a new seed lazily, without starting a device.
    sys.modules["torch"].manual_seed(0)


@cache
def _replace_entropy() -> None:
    """Python's own modules keep the real one, for names and keys that must not repeat."""
    seed_python, urandom = patches.PYTHON_SEED.get(), patches.URANDOM.get()

    def seeded(generator: Any, a: Any = None, version: int = 2) -> None:
        is_drawn = a is None and _is_programs(sys._getframe(1))
        seed_python(generator, _entropy.getrandbits(64) if is_drawn else a, version)

    def read(size: int, /) -> bytes:
        is_users = frames.is_user(sys._getframe(1).f_code.co_filename)
        return _entropy.randbytes(size) if is_users else bytes(urandom(size))

    def seed_torch() -> int:
        sys.modules["torch"].manual_seed(drawn := _entropy.getrandbits(63))
        return drawn

    def draw_bits(_: Callable[[int], int], bits: int) -> int:
        return _entropy.getrandbits(bits)

    def part_from_parent() -> None:
        _entropy.seed(_entropy.getrandbits(64))
        random.seed(_entropy.getrandbits(64))

    patches.PYTHON_SEED.replace(None, seeded)
    random.seed = random.random.__self__.seed  # type: ignore[attr-defined]
    patches.URANDOM.replace(None, read)
    patches.TORCH_SEED.replace(None, seed_torch)
    patches.NUMPY_ENTROPY.wrap_on_import(ExitStack(), draw_bits)
    os.register_at_fork(before=_entropy.random, after_in_child=part_from_parent)


def _is_programs(frame: FrameType | None) -> bool:
    while frame and frame.f_globals is vars(random):
        frame = frame.f_back
    file = frame.f_code.co_filename if frame else "<none>"
    return frames.is_user(file) or bool(frames.library_path(file))
