"""The folder that keeps the virtual TPU's plugin and compiled programs between runs."""

from __future__ import annotations

import os
import zlib
from contextlib import suppress
from pathlib import Path

MAX_BYTES = 2 << 30


def default_folder() -> str:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.environ.get("TORCHGATE_CACHE") or os.path.join(home, "torchgate")


def trim(folder: str, limit: int = MAX_BYTES) -> None:
    """Delete the programs that were used longest ago, until the rest is within the limit."""
    with suppress(OSError):  # Another run may be doing the same.
        entries = sorted(
            ((path.stat(), path) for path in _programs(folder)), key=lambda e: -e[0].st_mtime
        )
        for status, path in entries:
            if (limit := limit - status.st_size) < 0:
                path.unlink()


def contents(folder: str) -> str:
    """A digest that changes when a program is added, or nothing if there is none."""
    names = " ".join(sorted(path.name for path in _programs(folder)))
    return f"{zlib.crc32(names.encode()):08x}" if names else ""


def _programs(folder: str) -> list[Path]:
    return list(Path(folder).glob(f"programs/{'[0-9a-f]' * 64}"))
