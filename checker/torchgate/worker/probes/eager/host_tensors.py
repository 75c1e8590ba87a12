"""On cpu: which tensors would be on the host even if the model were on an accelerator.

Those are the ones that a step made without naming a device, or took from a DataLoader, and never
moved or mixed with others.
"""

from __future__ import annotations

import dis
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import cache
from types import CodeType, FrameType
from typing import Any

import torch
from torch.utils.data import IterableDataset, dataloader

from torchgate.worker.lines import frames
from torchgate.worker.probes.common.dispatch import DispatchBesideCompile
from torchgate.worker.probes.op import Op, is_fake, storage_of
from torchgate.worker.probes.probe import Probe, Step
from torchgate.worker.torch_api.patching import wrap

_WRAPPING = ("aten::lift_fresh", "aten::lift_fresh_copy")
_MOVING = ("to", "type_as")
_MACHINERY = (frames.OWN, *(f"{torch.__path__[0]}/{part}" for part in ("_dynamo", "_compile.py")))


class HostTensors(Probe):
    name = "host_tensors"

    def start(self) -> None:
        self.on_host: weakref.WeakSet[Any] = weakref.WeakSet()
        self.stepping = False
        # Code that never moves its batches is written as if they were on the device already.
        self.batches: weakref.WeakSet[Any] = weakref.WeakSet()
        self.moves_batches = False
        # The threads that are taking a batch from a dataset, and have moved nothing meanwhile.
        self.loading: set[int] = set()

    def holds(self, tensor: Any) -> bool:
        return self.holds_storage(storage_of(tensor))

    def holds_storage(self, storage: Any) -> bool:
        loading = self.moves_batches and threading.get_ident() in self.loading
        return storage is not None and (loading or storage in self.on_host)

    def is_read_on_host(self, tensor: Any, frame: FrameType) -> bool:
        return self.holds(tensor)

    def begin(self, step: Step) -> None:
        if not self.stepping:
            self._hook(self.cleanup, self.watch.in_users_program)

    def _hook(self, cleanup: ExitStack, from_dynamo: bool) -> None:
        self.stepping = True
        for name in _MOVING:
            wrap(cleanup, torch.Tensor, name, self._move, from_dynamo)
        # Dynamo knows these by identity.
        for name in () if from_dynamo else ("as_tensor", "asarray"):
            wrap(cleanup, torch, name, self._convert)
        wrap(cleanup, dataloader._BaseDataLoaderIter, "__next__", self._load, from_dynamo)

    def after_op(self, op: Op) -> None:
        if not self.stepping or (op.is_view and op.name not in _WRAPPING):
            return
        sources = [] if op.name in _WRAPPING else op.inputs
        if sources and not (self.on_host or self.loading):
            return
        stays = all(map(self.holds, sources))
        if stays and (not sources or "device" in op.kwargs):
            # `to` says for itself whether it moves.
            stays = op.name == "aten::_to_copy" or not _names_device(caller())
        for tensor in op.outputs:
            if (storage := storage_of(tensor)) is None:
                continue
            if stays and not is_fake(tensor):
                self.on_host.add(storage)
            else:
                self.on_host.discard(storage)

    def _move(self, move: Callable[..., Any], tensor: Any, *args: Any, **kwargs: Any) -> Any:
        """On cpu a move gives the same tensor back, and dispatches no op."""
        result = move(tensor, *args, **kwargs)
        self._put(result, kwargs.get("device", kwargs.get("other", args[0] if args else None)))
        return result

    def _convert(self, convert: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        result = convert(*args, **kwargs)
        self._put(result, kwargs.get("device", args[2] if len(args) > 2 else None))
        return result

    def _put(self, tensor: Any, place: object) -> None:
        if not (self.on_host or self.batches or self.loading):
            return
        named = isinstance(place, str | int | torch.device)
        moved = named or (isinstance(place, torch.Tensor) and not self.holds(place))
        if moved and (storage := storage_of(tensor)) is not None:
            self.on_host.discard(storage)
            self.moves_batches |= storage in self.batches
            self.loading.discard(threading.get_ident())

    def _load(self, take: Callable[[Any], Any], iterator: Any) -> Any:
        """An iterable dataset may run the model, as one of rollouts does, unless in a worker."""
        if isinstance(iterator._dataset, IterableDataset) and not iterator._num_workers:
            return take(iterator)
        self.loading.add(thread := threading.get_ident())
        try:
            batch = take(iterator)
            if thread in self.loading:
                found = _storages([batch, getattr(batch, "__dict__", None)])
                (self.on_host if self.moves_batches else self.batches).update(found)
        finally:
            self.loading.discard(thread)
        return batch


def _storages(batch: object) -> Iterator[Any]:
    if isinstance(batch, torch.Tensor):
        if not is_fake(batch) and (storage := storage_of(batch)) is not None:
            yield storage
    elif isinstance(batch, Mapping | list | tuple):
        for each in batch.values() if isinstance(batch, Mapping) else batch:
            yield from _storages(each)


def caller() -> FrameType:
    """The frame that called the op or the method that is being observed."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_MACHINERY):
        frame = frame.f_back
    return frame


def _names_device(frame: FrameType) -> bool:
    return frame.f_lasti in _calls_with_device(frame.f_code)


@cache
def _calls_with_device(code: CodeType) -> frozenset[int]:
    """The dispatcher fills in the default device, so only the call itself shows whether it has one.

    A call with `**options` may have.
    """
    found: set[int] = set()
    named = False
    instructions = list(dis.get_instructions(code))
    for each, following in zip(instructions, [*instructions[1:], None], strict=True):
        if each.opname in ("KW_NAMES", "LOAD_CONST") and each.arg is not None:
            names = code.co_consts[each.arg]
            named = isinstance(names, tuple) and "device" in names
        elif each.opname.startswith(("CALL", "PRECALL")):
            unpacks = each.opname == "CALL_FUNCTION_EX" and each.arg != 0
            if named or unpacks:
                found.update(range(each.offset, following.offset if following else each.offset + 2))
            named = named and each.opname == "PRECALL"
    return frozenset(found)


class RecordedHostTensors(HostTensors):
    """A recording sees ops in its first steps only, and learns there which calls read the host."""

    def start(self) -> None:
        super().start()
        self.reads: dict[tuple[object, ...], bool] = {}
        self.watching = self.cleanup.enter_context(ExitStack())

    def begin(self, step: Step) -> None:
        if step.index == 0:
            self.intruding = True
            self._hook(self.watching, from_dynamo=True)
            _FirstSteps(self.watch, self.watching)

    def end(self, step: Step) -> None:
        if self.intruding and step.steady_index >= -1:
            self.intruding = False
            self.watching.close()

    def is_read_on_host(self, tensor: Any, frame: FrameType) -> bool:
        call = frame.f_code, frame.f_lasti, tensor.dtype, tensor.dim()
        if self.intruding:
            self.reads[call] = self.reads.get(call, True) and self.holds(tensor)
        return self.reads.get(call, False)


class _FirstSteps(DispatchBesideCompile):
    """It is no probe of the observer's, so its failure is that of the one that it serves."""

    def attempt(self, action: Callable[..., Any], *arguments: Any) -> Any:
        return self.watch.attempt(self.watch.probe(RecordedHostTensors), action, *arguments)
