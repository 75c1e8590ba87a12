"""On cpu: which tensors would be on the host even if the model were on an accelerator.

Those are the ones that a step made without naming a device, an optimizer's step counts, and the
batches of a dataset, until they are moved or mixed with others.
"""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from enum import IntEnum, auto
from types import FrameType
from typing import Any

import torch
from torch.utils.data import IterableDataset

from torchgate.trace import op_names
from torchgate.worker.lines import calls, frames
from torchgate.worker.lines.following import Unwatched
from torchgate.worker.probes.common.dispatch import OwnThreadDispatch
from torchgate.worker.probes.events import HostRead, Op
from torchgate.worker.probes.probe import Probe, Step
from torchgate.worker.torch_api import names, optimizers, patches
from torchgate.worker.torch_api.tensors import in_batch, is_fake, storage_of

_MACHINERY = (frames.OWN, *(f"{torch.__path__[0]}/{part}" for part in names.COMPILER_FILES))


class Source(IntEnum):
    """Why a tensor may be on the host. An op's result has the largest of its inputs' sources."""

    MADE = auto()
    OPTIMIZER = auto()
    # As a DataLoader gave it in a step.
    BATCH = auto()
    COMPUTED_FROM_BATCH = auto()
    # Taken straight from a TensorDataset, or from a DataLoader in the set-up.
    STORED = auto()


class HostTensors(Probe):
    name = "host_tensors"
    serves_phases = True

    def start(self) -> None:
        self.sources: weakref.WeakKeyDictionary[Any, Source] = weakref.WeakKeyDictionary()
        self.stepping = False
        # Code that never moves its batches is written as if they were on the device already.
        self.moved: set[Source] = set()
        # The stored batches that this step moved. On an accelerator their originals would remain.
        self.originals: weakref.WeakSet[Any] = weakref.WeakSet()
        # The threads that are taking a batch from a dataset, and have moved nothing meanwhile.
        self.loading: set[int] = set()
        self.optimizer_seen: object = None
        self.install()

    def install(self) -> None:
        self._hook(self.cleanup)

    def begin(self, step: Step) -> None:
        if not (self.stepping or self.observer.in_users_program):
            patches.wrap_constructors(self.cleanup, self._convert, "as_tensor", "asarray")
        self.stepping = True
        self.sources.update(dict.fromkeys(self.originals, Source.STORED))
        self.originals.clear()

    def holds(self, tensor: Any) -> bool:
        return self.is_host(self.source(tensor))

    def is_host(self, source: Source | None) -> bool:
        if source in (Source.BATCH, Source.COMPUTED_FROM_BATCH):
            return bool(self.moved & {Source.BATCH, Source.COMPUTED_FROM_BATCH})
        return source in (Source.MADE, Source.OPTIMIZER) or source in self.moved

    def source(self, tensor: Any) -> Source | None:
        return self.source_of(storage_of(tensor))

    def source_of(self, storage: Any) -> Source | None:
        if storage is None:
            return None
        loaded = Source.BATCH if threading.get_ident() in self.loading else None
        return self.sources.get(storage, loaded)

    def is_read_on_host(self, read: HostRead) -> bool:
        return self.holds(read.tensor)

    def on_host_read(self, read: HostRead) -> None:
        self._find_optimizer_state(read.tensor, read.caller)

    def after_op(self, op: Op) -> None:
        if not self.stepping or (op.is_view and op.name not in op_names.FROM_DATA):
            return
        if op.name == op_names.SCALAR_READ:
            self._find_optimizer_state(op.inputs[0], caller())
        source = self._source_of_result(op)
        for tensor in op.outputs:
            if (storage := storage_of(tensor)) is None:
                continue
            if source and not is_fake(tensor):
                self.sources[storage] = source
            else:
                self.sources.pop(storage, None)

    def _source_of_result(self, op: Op) -> Source | None:
        inputs = [] if op.name in op_names.FROM_DATA else op.inputs
        result = Source.MADE
        for tensor in inputs:
            if (source := self.source(tensor)) is None:
                return None
            result = max(result, source)
        # `to` says for itself whether it moves.
        places = (not inputs or "device" in op.kwargs) and op.name != op_names.TO_COPY
        if places and calls.names_device(caller()):
            return None
        changed_in_place = not op.fresh
        derived = result is Source.BATCH and not changed_in_place
        return Source.COMPUTED_FROM_BATCH if derived else result

    def _find_optimizer_state(self, tensor: Any, frame: FrameType) -> None:
        """The state was made, or loaded from a checkpoint, before the steps were watched."""
        if self.source(tensor) in (Source.MADE, Source.OPTIMIZER):
            return
        if optimizer := optimizers.running(frame):
            now = id(optimizer), len(optimizer.state), self.observer.step.index
            if now != self.optimizer_seen:
                self.optimizer_seen = now
                for storage in _storages(list(optimizers.host_state(optimizer))):
                    self.sources.setdefault(storage, Source.OPTIMIZER)

    def _hook(self, cleanup: ExitStack) -> None:
        for patch in patches.MOVING_METHODS.values():
            patch.wrap(cleanup, self._move, from_dynamo=True)
        patches.NEXT_BATCH.wrap(cleanup, self._load, from_dynamo=True)
        patches.DATASET_ITEM.wrap(cleanup, self._take, from_dynamo=True)

    def _move(self, move: Callable[..., Any], tensor: Any, *args: Any, **kwargs: Any) -> Any:
        """On cpu a move gives the same tensor back, and dispatches no op."""
        result = move(tensor, *args, **kwargs)
        with Unwatched():
            self._put(result, kwargs.get("device", kwargs.get("other", args[0] if args else None)))
        return result

    def _convert(self, convert: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        result = convert(*args, **kwargs)
        self._put(result, kwargs.get("device", args[2] if len(args) > 2 else None))
        return result

    def _put(self, tensor: Any, place: object) -> None:
        if not (self.sources or self.loading):
            return
        named = isinstance(place, str | int | torch.device)
        moved = named or (isinstance(place, torch.Tensor) and not self.holds(place))
        if not moved or (storage := storage_of(tensor)) is None:
            return
        self.loading.discard(threading.get_ident())
        source = self.sources.pop(storage, None)
        # A library also moves, to be safe, what is on the device already.
        if source and self.stepping and (source is Source.BATCH or _is_users(caller())):
            self.moved.add(source)
        if source is Source.STORED and self.stepping:
            self.originals.add(storage)

    def _load(self, take: Callable[[Any], Any], iterator: Any) -> Any:
        """An iterable dataset may run the model, as one of rollouts does, unless in a worker."""
        dataset = names.dataset_of(iterator)
        if isinstance(dataset, IterableDataset) and not names.workers_of(iterator):
            return take(iterator)
        self.loading.add(thread := threading.get_ident())
        try:
            batch = take(iterator)
            if thread in self.loading:
                source = Source.BATCH if self.stepping else Source.STORED
                self._tag(batch, source)
        finally:
            self.loading.discard(thread)
        return batch

    def _take(self, take: Callable[..., Any], *arguments: Any) -> Any:
        item = take(*arguments)
        if threading.get_ident() not in self.loading:
            self._tag(item, Source.STORED)
        return item

    def _tag(self, batch: object, source: Source) -> None:
        with Unwatched():
            self.sources.update(dict.fromkeys(_storages(batch), source))


def _is_users(frame: FrameType) -> bool:
    return frames.is_user(frame.f_code.co_filename)


def _storages(batch: object) -> Iterator[Any]:
    real = (storage_of(each) for each in in_batch(batch) if not is_fake(each))
    return (each for each in real if each is not None)


def caller() -> FrameType:
    """The frame that called the op or the method that is being observed."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_MACHINERY):
        frame = frame.f_back
    return frame


class RecordedHostTensors(HostTensors):
    """A recording sees ops in its first steps only, and learns there which calls read the host."""

    def install(self) -> None:
        self.reads: dict[tuple[object, ...], bool] = {}
        self.watching = self.cleanup.enter_context(ExitStack())

    def begin(self, step: Step) -> None:
        super().begin(step)
        if step.index == 0:
            self.slows_steps = True
            self._hook(self.watching)
            _FirstSteps(self.observer, self.watching)

    def end(self, step: Step) -> None:
        if self.slows_steps and step.steady_index >= -1:
            self.slows_steps = False
            self.watching.close()

    def is_read_on_host(self, read: HostRead) -> bool:
        tensor = read.tensor
        call = read.caller.f_code, read.caller.f_lasti, tensor.dtype, tensor.dim()
        if self.slows_steps:
            self.reads[call] = self.reads.get(call, True) and self.holds(tensor)
        return self.reads.get(call, False) or self.source(tensor) is Source.OPTIMIZER


class _FirstSteps(OwnThreadDispatch):
    """It is no probe of the observer's, so its failure is that of the one that it serves."""

    def attempt(self, action: Callable[..., Any], *arguments: Any) -> Any:
        return self.observer.attempt(self.observer.probe(RecordedHostTensors), action, *arguments)
