"""Adds a loader's batches to the trace, and the calls of outermost modules."""

from __future__ import annotations

import importlib
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Sized
from functools import cached_property, reduce
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

import torch

from torchgate.trace.entries import Batch, ModelCall
from torchgate.worker.lines import following, frames, made_loaders
from torchgate.worker.probes.common.calls import Calls
from torchgate.worker.probes.common.recorder import Recorder
from torchgate.worker.probes.probe import Probe, Step
from torchgate.worker.torch_api import names, patches, xla_loaders
from torchgate.worker.torch_api.patching import never_compiled
from torchgate.worker.torch_api.tensors import in_batch

_CALLS = names.MODULE_CALL.name, names.COMPILED_CALL.name


class Batches(Probe):
    name = "samples"
    needs = (Recorder,)
    serves_phases = True

    def start(self) -> None:
        self.recorder, self.pid = self.observer.probe(Recorder), os.getpid()
        self.calls = Calls(self.recorder.trace)
        # By a loader's iterator: how many samples each batch that it has asked for holds.
        self.asked: WeakKeyDictionary[Any, deque[int]] = WeakKeyDictionary()
        # The threads that are inside a loader, and the id of the outermost call's frame.
        self.loading: set[int] = set()
        self.running = 0
        # By a model's id: its number, or -1 for a module without parameters, and whether it trains.
        self.models: dict[int, tuple[int, bool]] = {}
        self.made = made_loaders.follow(self.cleanup)
        self.fed: set[object] = set()
        patches.NEXT_INDICES.wrap(self.cleanup, never_compiled(self._next_indices))
        patches.NEXT_BATCH.wrap(self.cleanup, self._next_batch, from_dynamo=True)
        # Those that torch_xla's loader has taken, and has not handed on yet.
        self.ahead: deque[Batch] = deque()
        patches.XLA_NEXT_BATCH.wrap_on_import(self.cleanup, self._next_on_device)
        files = names.MODULE_CALL.file, names.COMPILED_CALL.file
        self.listener = following.Listener(
            self._on_event, lambda file: file.endswith(files), functions=_CALLS
        )
        self.cleanup.enter_context(following.listening(self.listener))

    def begin(self, step: Step) -> None:
        self.fed.clear()

    def begin_phase(self) -> None:
        self.fed.clear()

    @cached_property
    def count(self) -> Callable[[Any], int] | None:
        """The workload's `samples` function. A script's own module runs as `__main__`."""
        module, _, name = self.observer.hints.samples.partition(":")
        if not module:
            return None
        main = sys.modules["__main__"]
        is_main = getattr(main, "__file__", "").endswith(f"{module.replace('.', os.sep)}.py")
        return reduce(
            getattr, name.split("."), main if is_main else importlib.import_module(module)
        )  # type: ignore[return-value]

    def _next_indices(self, take: Callable[[Any], Any], iterator: Any) -> Any:
        indices = take(iterator)
        size = len(indices) if isinstance(indices, Sized) else 0
        self.asked.setdefault(iterator, deque()).append(size)
        return indices

    def _next_batch(self, take: Callable[[Any], Any], iterator: Any) -> Any:
        if (thread := threading.get_ident()) in self.loading or os.getpid() != self.pid:
            return take(iterator)
        self.loading.add(thread)
        try:
            batch = take(iterator)
        finally:
            self.loading.discard(thread)
        with following.Unwatched():
            self.observer.attempt(self, self._add_batch, iterator, batch)
        return batch

    def _add_batch(self, iterator: Any, batch: Any) -> None:
        """A dataset that makes whole batches by itself is asked for no list of items."""
        data, asked = _data(batch), self.asked.get(iterator)
        samples = asked.popleft() if asked else 0
        if self.count:
            samples = int(self.count(batch))
        samples = samples or min(map(len, data), default=1)
        elements = max((each.numel() for each in data), default=0)
        stack = self.made.get(id(names.dataset_of(iterator))) or frames.user_stack(sys._getframe())
        add = self.ahead.append if xla_loaders.is_reading_ahead() else self.recorder.add
        add(Batch(stack, samples, elements, names.shards_of(iterator)))

    def _next_on_device(self, take: Callable[..., Any], *arguments: Any) -> Any:
        if (batch := take(*arguments)) is None:
            self.ahead.clear()
        elif self.ahead:
            self.recorder.add(self.ahead.popleft())
        return batch

    def _on_event(self, frame: FrameType, event: str, _: Any) -> bool:
        if event == "return" and self.running == id(frame):
            self.running, self.listener.functions = 0, _CALLS
        elif event == "call" and not (self.running or threading.get_ident() in self.loading):
            code = frame.f_code
            if names.MODULE_CALL.has(code) or names.COMPILED_CALL.has(code):
                self.running, self.listener.functions = id(frame), ()
                self.observer.attempt(self, self._add_call, frame)
        return True

    def _add_call(self, frame: FrameType) -> None:
        """Not a checkpoint's recomputation, a loss, or a layer that gets another's result."""
        given = frame.f_locals
        arguments = (*given["args"], *given["kwargs"].values())
        data = [each for one in arguments for each in _data(one)]
        if not data or data[0].requires_grad or names.CURRENT_NODE() is not None:
            return
        module = given["self"] if names.MODULE_CALL.has(frame.f_code) else None
        if (key := id(module if module is not None else given.get("fn"))) not in self.models:
            parameters = [] if module is None else list(module.parameters())
            number = len(self.models) if module is None or parameters else -1
            self.models[key] = number, any(each.requires_grad for each in parameters)
        number, is_trainable = self.models[key]
        if number < 0:
            return
        memory = key, id(names.base_of(data[0])), data[0].storage_offset()
        is_repeat = memory in self.fed
        self.fed.add(memory)
        self.recorder.add(
            ModelCall(
                *(frames.user_stack(frame), number, self.calls.tensor(data[0])),
                *(max(each.numel() for each in data), torch.is_grad_enabled()),
                *(is_trainable, is_repeat),
                int(self.count(arguments[0])) if self.count and not self.asked else None,
            )
        )


def _data(batch: object) -> list[Any]:
    """Its tensors that have rows, in order."""
    found = (each for each in in_batch(batch) if not isinstance(each, torch.nn.Parameter))
    return [each for each in found if each.dim() and not each.is_nested][::-1]
