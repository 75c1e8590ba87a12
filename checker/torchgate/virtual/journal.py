"""What has happened on the virtual TPU in this process."""

from __future__ import annotations

import ctypes
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from torchgate.virtual import overflow
from torchgate.virtual.origins import Origins

# What a program's optimized form and memory figures describe. For one that does not fit, they come
# from a chip with more memory, or, failing that, hold nothing but its arguments and results.
Basis = Literal["chip", "larger-chip", "signature"]


class Totals(NamedTuple):
    compiles: int  # all that the front end asked for
    cache_hits: int  # those among them that the cache answered
    executions: int
    reads: int
    read_bytes: int
    uploads: int
    upload_bytes: int
    live_bytes: int  # on the fullest device
    most_live_bytes: int  # since `reset_most_live`


@dataclass(frozen=True)
class Memory:
    """The compiler's figures for one device, in bytes."""

    arguments: int
    outputs: int
    aliased: int
    temporaries: int
    code: int
    peak: int  # also counts what lives in the core's own memory
    hbm: int  # what the program needs of the chip's capacity


class Program:
    """The result of one compile."""

    def __init__(self, plugin: ctypes.CDLL, number: int, capacity: int) -> None:
        self._plugin = plugin
        self._number = number
        facts = _parse(plugin.torchgate_describe(number))
        self.key: str = facts["key"]
        self.cached = bool(facts["cached"])
        self.basis: Basis = facts["basis"]
        self.memory = Memory(**facts["memory"])
        self.largest = tuple(overflow.Allocation(*array) for array in facts["largest"])
        self.overflow: overflow.Overflow | None = None
        # The compiler may leave outputs out of its check. A chip would then refuse the run.
        if facts["overflow"] or self.memory.hbm > capacity:
            self.overflow = overflow.read(
                facts["overflow"], capacity, self.largest, self.memory.hbm
            )

    @property
    def peak(self) -> int:
        """The bytes of HBM that the program needs on one device, its arguments included."""
        return self.overflow.used if self.overflow else self.memory.hbm

    def optimized(self) -> bytes:
        """An HloModuleProtoWithConfig, whose field 1 is the HloModuleProto."""
        size = ctypes.c_size_t()
        start = self._plugin.torchgate_optimized(self._number, ctypes.byref(size))
        return ctypes.string_at(start, size.value)

    @cached_property
    def origins(self) -> Origins:
        return Origins(**_parse(self._plugin.torchgate_origins(self._number)))


@dataclass(frozen=True)
class Compile:
    program: Program


@dataclass(frozen=True)
class Execution:
    program: Program
    other_bytes: int  # alive on the fullest device, and not passed to the program

    @property
    def peak(self) -> int:
        return self.program.peak + self.other_bytes


@dataclass(frozen=True)
class Read:
    bytes: int


@dataclass(frozen=True)
class Upload:
    bytes: int


Event = Compile | Execution | Read | Upload

_Counters = ctypes.c_int64 * len(Totals._fields)


class Journal:
    """Opening it loads the plugin, but not libtpu."""

    def __init__(self, plugin: Path, capacity: int) -> None:
        self._capacity = capacity
        self._programs: dict[int, Program] = {}
        # These calls never wait for Python, so they keep the GIL and let no other thread in.
        self._plugin = library = ctypes.PyDLL(str(plugin))
        library.torchgate_totals.restype = library.torchgate_reset_most_live.restype = None
        library.torchgate_drain.restype = ctypes.c_char_p
        for function in (library.torchgate_describe, library.torchgate_origins):
            function.argtypes, function.restype = [ctypes.c_int64], ctypes.c_char_p
        library.torchgate_optimized.argtypes = [ctypes.c_int64, ctypes.c_void_p]
        library.torchgate_optimized.restype = ctypes.c_void_p

    def totals(self) -> Totals:
        counters = _Counters()
        self._plugin.torchgate_totals(counters)
        return Totals._make(counters[:])

    def reset_most_live(self) -> None:
        self._plugin.torchgate_reset_most_live()

    def drain(self) -> list[Event]:
        """The events since the last call, oldest first."""
        return [self._event(*_parse(line)) for line in self._plugin.torchgate_drain().splitlines()]

    def _event(self, kind: str, number: int, other_bytes: int = 0) -> Event:
        if kind == "read":
            return Read(number)
        if kind == "upload":
            return Upload(number)
        if number not in self._programs:
            self._programs[number] = Program(self._plugin, number, self._capacity)
        program = self._programs[number]
        return Compile(program) if kind == "compile" else Execution(program, other_bytes)


def _parse(text: bytes) -> Any:
    return json.loads(text.decode(errors="surrogateescape"))
