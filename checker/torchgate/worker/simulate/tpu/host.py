"""Makes this process a TPU host that has all of a slice's chips, and that uses no network."""

from __future__ import annotations

import os
from contextlib import ExitStack
from types import SimpleNamespace
from typing import Any

from torchgate.virtual.xla import settings
from torchgate.worker.simulate import notes
from torchgate.worker.torch_api import patches

# On a real TPU host, these may be set for its own chips.
_OTHER_CHIPS = (
    *("TPU_VISIBLE_CHIPS", "TPU_PROCESS_BOUNDS", "TPU_CHIPS_PER_PROCESS_BOUNDS"),
    *("TPU_PROCESS_ADDRESSES", "CLOUD_TPU_TASK_ID"),
)


def install() -> None:
    """For the rest of the process, and before any of the user's code."""
    for name in _OTHER_CHIPS:
        os.environ.pop(name, None)
    chips = settings.read().chips
    patches.TPU_CHIP_COUNT.replace(None, lambda: chips)
    patches.TPU_METADATA.replace(None, _refuse_metadata)
    for patch in patches.XLA_PROFILER.values():
        patch.wrap(ExitStack(), _skip_profiler)


def _refuse_metadata(key: str) -> None:
    raise OSError(f"a virtual TPU has no metadata server to ask for {key}")


def _skip_profiler(*_: Any, **__: Any) -> object:
    notes.add("torch_xla's profiler was left out, since it uses the network", "")
    return SimpleNamespace()
