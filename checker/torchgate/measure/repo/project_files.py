"""The project's files, without environments, caches and hidden folders."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from torchgate.sandbox.access import is_environment

_FOREIGN = {"__pycache__", "node_modules", "site-packages"}


def files(root: Path) -> Iterator[str]:
    for folder, folders, names in os.walk(root):
        if folder != str(root) and is_environment(folder):
            folders.clear()
            continue
        folders[:] = sorted(n for n in folders if not n.startswith(".") and n not in _FOREIGN)
        yield from (os.path.join(folder, name) for name in sorted(names))
