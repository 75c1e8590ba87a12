"""Keeps made-up weights out of memory, while they are cast on the host and moved to the TPU."""

from __future__ import annotations

import mmap
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch

from torchgate.sandbox import libc
from torchgate.worker.torch_api import patching

_LEAST_BYTES = 1 << 20


class Zeros:
    """Storages whose large arrays of floats are zeros that were never read. So are their copies."""

    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup, self._is_following = cleanup, False
        # By address, since safetensors cuts its file's storage into others.
        self._ends: dict[int, int] = {}

    def add(self, storage: Any) -> None:
        if not self._is_following:
            patching.wrap_cpu_kernel(self._cleanup, "aten::copy_", self._copy)
            self._is_following = True
        self._ends[storage.data_ptr()] = storage.data_ptr() + storage.nbytes()
        weakref.finalize(storage, self._ends.pop, storage.data_ptr(), None)

    def _has(self, address: int) -> bool:
        return any(start <= address < end for start, end in self._ends.copy().items())

    def _copy(self, copy: Callable[..., Any], target: Any, source: Any, *rest: Any) -> Any:
        if not isinstance(source, torch.Tensor):
            return target.fill_(source)
        storage = target.untyped_storage()
        is_whole = _LEAST_BYTES < target.nbytes == storage.nbytes() and storage.resizable()
        if not (is_whole and source.is_floating_point() and self._has(source.data_ptr())):
            return copy(target, source, *rest)
        _clear(storage)
        self.add(storage)
        return target


def _clear(storage: Any) -> None:
    """Whole pages go back to the system, which gives zeros if they are ever read."""
    head = -storage.data_ptr() % mmap.PAGESIZE
    pages = (storage.nbytes() - head) // mmap.PAGESIZE * mmap.PAGESIZE
    libc.call("madvise", storage.data_ptr() + head, pages, mmap.MADV_DONTNEED)
    storage[:head].fill_(0)
    storage[head + pages :].fill_(0)
