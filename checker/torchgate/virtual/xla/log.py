"""Reads what the plugin in this process has recorded."""

from __future__ import annotations

import ctypes
import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from torchgate.model import hlo
from torchgate.virtual.xla import settings

TEXT = "module.txt"


@dataclass(frozen=True)
class Compiled:
    program: int
    # Its entry in the cache. Equal programs share one.
    folder: str
    # An instruction's `op_name` in the entry is an index into these, if its lines were followed.
    op_names: list[str]

    def module(self) -> hlo.Module:
        with Path(self.folder, TEXT).open() as lines:
            return hlo.read(lines)


@dataclass(frozen=True)
class Made:
    buffer: int
    array: hlo.Array


@dataclass(frozen=True)
class Freed:
    buffer: int


@dataclass(frozen=True)
class Read:
    size: int


@dataclass(frozen=True)
class Executed:
    program: int
    arguments: list[int]
    results: list[int]


@cache
def _plugin() -> ctypes.CDLL:
    plugin = ctypes.CDLL(settings.read().plugin)
    plugin.tpu_take_log.restype = ctypes.c_char_p
    return plugin


def take() -> Iterator[Compiled | Made | Freed | Read | Executed]:
    for line in _plugin().tpu_take_log().decode().splitlines():
        kind, number, rest = f"{line} ".split(" ", 2)
        if kind == "make":
            yield Made(int(number), *hlo.arrays_in(rest))
        elif kind == "free":
            yield Freed(int(number))
        elif kind == "read":
            yield Read(int(rest))
        elif kind == "execute":
            yield Executed(int(number), *map(hlo.numbers_in, rest.split(":")))
        else:
            yield Compiled(int(number), **json.loads(rest))
