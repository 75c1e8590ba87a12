"""Finds the source of a CUDA kernel in the checkout, so that an edit to it can be seen."""

from __future__ import annotations

import os
import re
import zlib
from functools import cache
from pathlib import Path

from torchgate.worker.process import checkout

_SUFFIXES = (".cu", ".cuh", ".py")
_MAX_BYTES = 1 << 20
_IGNORED = re.compile(rb"//[^\n]*|/\*.*?\*/|\s+", re.DOTALL)
_IN_PYTHON = re.compile(rb'""".*?"""|\'\'\'.*?\'\'\'', re.DOTALL)


@cache
def digest(name: str) -> int:
    """Of the sources that define kernels and have this name, without comments and spaces."""
    return zlib.crc32(b"".join(each for each in _sources() if name.encode() in each))


@cache
def _sources() -> list[bytes]:
    found: list[bytes] = []
    for folder, folders, files in os.walk(checkout.entered().root):
        own = (each for each in folders if not each.startswith(".") and each != "build")
        folders[:] = sorted(own) * ("pyvenv.cfg" not in files)
        for path in (Path(folder, each) for each in sorted(files) if each.endswith(_SUFFIXES)):
            text = path.read_bytes() if path.is_file() and path.stat().st_size < _MAX_BYTES else b""
            parts = _IN_PYTHON.findall(text) if path.suffix == ".py" else [text]
            found += (_IGNORED.sub(b"", each) for each in parts if b"__global__" in each)
    return found
