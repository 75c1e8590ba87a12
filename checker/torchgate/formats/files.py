"""Bounded reads and atomic writes."""

from __future__ import annotations

import os
import threading
from pathlib import Path

from torchgate.model.errors import FileError
from torchgate.model.units import amount

MIB = 1 << 20


def read(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            data = b"" if size > limit else file.read((size or limit) + 1)
    except OSError as error:
        raise FileError(path, f"cannot be read: {error.strerror}") from error
    if max(size, len(data)) > limit:
        raise FileError(path, f"is larger than the limit of {amount(limit, 'bytes')}")
    return data


def write(path: Path, text: str) -> None:
    """Readers see the old content or the new, never a part."""
    temporary = path.parent / f".{threading.get_native_id()}.tmp"
    try:
        if path.is_char_device() or path.is_fifo():
            path.write_text(text, encoding="utf-8")
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            temporary.write_text(text, encoding="utf-8", errors="backslashreplace")
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise FileError(path, f"cannot be written: {error.strerror}") from error


def append(path: Path, data: bytes) -> None:
    try:
        with path.open("ab") as file:
            file.write(data)
    except OSError as error:
        raise FileError(path, f"cannot be written: {error.strerror}") from error


def check_writable(path: Path) -> None:
    """Refuse a destination before an expensive run, not after it."""
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise FileError(path, "cannot be written")
