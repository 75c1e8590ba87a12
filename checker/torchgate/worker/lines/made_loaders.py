"""Remembers the line at which each DataLoader was made."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from torchgate.trace.stacks import Stack
from torchgate.worker.lines import frames
from torchgate.worker.torch_api import patches


def follow(cleanup: ExitStack) -> dict[int, Stack]:
    """By its dataset's id. A library that makes a loader anew leaves the first line in place."""
    made: dict[int, Stack] = {}

    def note(check: Callable[[Any], None], loader: Any) -> None:
        made.setdefault(id(loader.dataset), frames.user_stack(sys._getframe()))
        check(loader)

    patches.LOADER_MADE.wrap(cleanup, note)
    return made
