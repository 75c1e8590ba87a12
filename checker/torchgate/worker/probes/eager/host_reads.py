"""Emits an event when Python reads a tensor, and knows which ops read a value inside."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, ClassVar

from torchgate.worker.lines import frames
from torchgate.worker.probes.common.dispatch import Dispatch, is_shape_inference
from torchgate.worker.probes.eager.host_tensors import HostTensors, Source, caller
from torchgate.worker.probes.events import HostRead, Save
from torchgate.worker.probes.probe import Probe, Step
from torchgate.worker.torch_api import names, patches
from torchgate.worker.torch_api.tensors import is_fake

ONE_HOT = "one_hot"


class _Thread(threading.local):
    # Inside a reading method, whose own ops and calls are no further reads.
    reading = False
    # Inside an op that reads its input to check it, but only on cpu.
    checking = False
    # The tensor and its version, if the last read was a `.cpu()`.
    copied: tuple[weakref.ref[Any], int] | None = None
    # The tensors that the running op's kernel has read, by where each would be.
    kernel_reads: frozenset[Source | None] = frozenset()


class HostReads(Probe):
    name = "host_reads"
    serves_phases = True
    methods: ClassVar[Collection[str]] = patches.READING_METHODS.keys()

    def start(self) -> None:
        self.thread = _Thread()
        self.hooked = False

    def begin(self, step: Step) -> None:
        if self.hooked:
            return
        self.hooked = True
        for name in self.methods:
            patches.READING_METHODS[name].wrap(self.cleanup, partial(self._read, name), True)
        on_cpu = self.observer.device == "cpu"
        if on_cpu:
            patches.SAVED_LOCATION.wrap(self.cleanup, self._save)
        if self.observer.find(Dispatch):
            patches.SCALAR_READ.wrap(self.cleanup, self._read_inside)
        if on_cpu and self.observer.find(Dispatch):
            patches.ONE_HOT.wrap(self.cleanup, self._one_hot)
            for quantile in patches.QUANTILES:
                quantile.wrap(self.cleanup, self._checking)

    def before_op(self) -> None:
        self.thread.kernel_reads = frozenset()

    def _read_inside(self, read: Callable[..., Any], tensor: Any) -> Any:
        if tensor.device.type == self.observer.device:
            host = self.observer.find(HostTensors)
            self.thread.kernel_reads |= {host.source(tensor) if host else None}
        return read(tensor)

    def _one_hot(self, run: Callable[..., Any], labels: Any, num_classes: int = -1) -> Any:
        """Without the number of classes, every device reads the largest label."""
        if num_classes == -1 and not (
            is_fake(labels) and is_shape_inference(self.observer.hints.shapes_only)
        ):
            stack = frames.user_stack(caller())
            self.observer.emit(HostRead(stack, ONE_HOT, labels, caller(), False))
        return self._checking(run, labels, num_classes)

    def _checking(self, run: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        outer, self.thread.checking = self.thread.checking, True
        try:
            return run(*args, **kwargs)
        finally:
            self.thread.checking = outer

    def _save(self, locate: Callable[[Any], str], storage: Any) -> str:
        if (place := locate(storage)) == "cpu":
            self.observer.emit(Save(frames.user_stack(caller()), storage))
        return place

    def _read(
        self, name: str, method: Callable[..., Any], tensor: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if (
            self.thread.reading
            or self.thread.checking
            or tensor.device.type != self.observer.device
            or (is_fake(tensor) and not self.observer.hints.shapes_only)
        ):
            return method(tensor, *args, **kwargs)
        self.observer.attempt(self, self._emit, name, tensor)
        self.thread.reading = True
        try:
            return method(tensor, *args, **kwargs)
        finally:
            self.thread.reading = False

    def _emit(self, name: str, tensor: Any) -> None:
        version = 0 if tensor.is_inference() else names.version_of(tensor)
        copied, self.thread.copied = self.thread.copied, None
        if name == "cpu":
            copied, self.thread.copied = None, (weakref.ref(tensor), version)
        of_a_copy = copied is not None and copied[0]() is tensor and copied[1] == version
        stack = frames.user_stack(caller())
        self.observer.emit(HostRead(stack, f"Tensor.{name}", tensor, caller(), of_a_copy))


class ListReads(HostReads):
    """For a device that shows its own syncs. Printing a tensor calls `tolist` too."""

    serves_phases = False
    methods = ("tolist", "__repr__")
