"""Reads and writes the values of tensors on the virtual GPU, whose memory is the host's."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import torch

from torchgate.virtual.cuda.records import MAX_WHOLE_NUMBERS, Contents
from torchgate.worker.simulate.gpu import made_up
from torchgate.worker.simulate.gpu.made_up import Value
from torchgate.worker.simulate.gpu.native import gpu
from torchgate.worker.torch_api import factories, names
from torchgate.worker.torch_api.tensors import storage_of

_HOST = torch.device("cpu")
# By the address of each storage that is `SAMPLED`.
_samples: dict[int, Any] = {}


@dataclass(slots=True)
class Region:
    """Where a tensor lies. Unlike the tensor, it does not keep the memory from being freed."""

    address: int
    storage_bytes: int
    dtype: Any
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    offset: int
    on_host: bool
    conjugate: bool

    @property
    def contents(self) -> int:
        if self.on_host:
            is_made_up = self.dtype.is_floating_point and gpu().hooks.gpu_is_made_up(self.address)
            return Contents.MADE_UP if is_made_up else Contents.REAL
        return int(gpu().hooks.gpu_contents(self.address))

    def load(self) -> Value:
        contents = self.contents
        if contents >= Contents.MADE_UP:
            return made_up.known(self.alias(), contents == Contents.REAL)
        sample = _samples[self.address] if contents == Contents.SAMPLED else None
        return Value(
            self.shape, self.dtype, sample=None if sample is None else sample.to(self.dtype)
        )

    def load_to_change(self) -> Value:
        """A program that fills an empty tensor in place does not depend on what was in it."""
        value = self.load()
        if self.contents == Contents.UNSET and value.is_small:
            return made_up.known(factories.zeros(self.shape, dtype=self.dtype), True)
        return value

    def store(self, value: Value) -> None:
        count = math.prod(self.shape)
        if not count:
            return
        if value.shape != self.shape:
            value = Value(self.shape, self.dtype)
        if self.on_host:
            # A larger download stays the zeros that the stand-in left, which take no memory.
            if value.data is not None or count <= MAX_WHOLE_NUMBERS:
                self.alias().copy_(value.in_full())
            return
        room = self.storage_bytes // self.dtype.itemsize
        before = Contents.UNSET if count >= room else self.contents
        keeps_bytes = value.data is not None or before >= Contents.MADE_UP
        if keeps_bytes and room <= made_up.most_elements(self.dtype):
            if count < room and before < Contents.MADE_UP:
                self._fill_the_rest(room, before)
            self.alias().copy_(value.in_full())
            real = value.real and before in (Contents.UNSET, Contents.REAL)
            self.mark(Contents.REAL if real else Contents.MADE_UP)
        elif value.is_whole and (value.data is not None or value.sample is not None):
            if before != Contents.SAMPLED:
                _samples[self.address] = value.typical().clone()
            self.mark(Contents.SAMPLED)
        else:
            self.mark(Contents.UNKNOWN)

    def doubt(self) -> None:
        """Code that was not run here may have changed it."""
        if not self.on_host:
            self.mark(min(max(self.contents, Contents.UNKNOWN), Contents.MADE_UP))

    def mark(self, contents: int) -> None:
        gpu().hooks.gpu_set_contents(self.address, contents)

    def _fill_the_rest(self, room: int, before: int) -> None:
        whole = Region(self.address, self.storage_bytes, self.dtype, (room,), (1,), 0, False, False)
        if before == Contents.UNSET:
            gpu().driver.gpu_zero(self.address, self.storage_bytes)
        else:
            whole.alias().copy_(whole.load().in_full())

    def alias(self) -> Any:
        storage = names.STORAGE_AT(self.address, _HOST, self.storage_bytes)
        alias = factories.empty(0, dtype=self.dtype).set_(
            storage, self.offset, self.shape, self.stride
        )
        return alias.conj() if self.conjugate else alias


def region_of(tensor: Any) -> Region | None:
    """None for a tensor that has no memory of its own, such as a sparse one."""
    if tensor.is_nested or tensor.is_meta or (storage := storage_of(tensor)) is None:
        return None
    return Region(
        *(storage.data_ptr(), storage.nbytes(), tensor.dtype),
        *(tuple(tensor.shape), tensor.stride(), tensor.storage_offset()),
        on_host=not tensor.is_cuda,
        conjugate=tensor.is_conj(),
    )


def load(tensor: Any) -> Value:
    region = region_of(tensor)
    return region.load() if region else Value((), tensor.dtype)


def store(tensor: Any, value: Value) -> None:
    if region := region_of(tensor):
        region.store(value)
