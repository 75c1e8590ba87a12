"""Keeps what was measured when a command fails for a reason that nobody foresaw."""

from __future__ import annotations

import os
import tempfile
import traceback
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torchgate.model.snapshot import Snapshot

_latest: list[Snapshot] = []


def remember(snapshot: Snapshot) -> None:
    _latest[:] = [snapshot]


def describe(error: Exception) -> str:
    """One line on the error. An OSError is the machine's, and any other is torchgate's own."""
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error)
    where = traceback.extract_tb(error.__traceback__)[-1]
    return f"internal error: {error!r:.300} at {Path(where.filename).name}:{where.lineno}"


def save() -> str:
    """Write the results so far to a temporary file, and say where, if there are any."""
    if not _latest:
        return ""
    from torchgate.formats.results import encode_snapshot

    descriptor, path = tempfile.mkstemp(prefix="torchgate-snapshot-", suffix=".json")
    with os.fdopen(descriptor, "w", encoding="utf-8") as file:
        file.write(encode_snapshot(_latest.pop()))
    return f"What was measured is in {path}, which `check` and `update` take."
