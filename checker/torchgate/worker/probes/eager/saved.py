"""The most bytes that autograd holds at once for the backward pass, apart from the weights."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

from torchgate.analysis.base import Measured
from torchgate.trace.stacks import Stack
from torchgate.worker.probes.eager.storages import Held, Storages
from torchgate.worker.probes.probe import Probe, Step
from torchgate.worker.torch_api import names, patches
from torchgate.worker.torch_api.patching import never_compiled
from torchgate.worker.torch_api.tensors import is_wrapper_subclass


class _Saved:
    """Stands in the graph for one tensor, and says when autograd lets go of it."""

    def __init__(self, tensor: Any, release: Callable[[], None] | None) -> None:
        self.tensor = tensor
        self.release = release

    def __del__(self) -> None:
        if self.release and not sys.is_finalizing():
            self.release()


class SavedForBackward(Probe):
    """Checkpointing puts its own hooks over these, and so saves nothing here."""

    name = "autograd"
    figures = {"saved_bytes": 1}
    needs = (Storages,)

    def start(self) -> None:
        self.storages = self.observer.probe(Storages)
        self.hooked = False
        self.holders: Counter[int] = Counter()
        self.by_stack: Counter[Stack] = Counter()
        self.live = self.peak = 0
        self.at_peak: dict[Stack, int] | None = {}
        self.hooks = [never_compiled(hook) for hook in (self._pack, lambda saved: saved.tensor)]
        for name in (names.TOP_SAVING_HOOKS, names.POP_SAVING_HOOKS):
            name.get()
        self.cleanup.callback(self.returned)
        patches.DISABLE_SAVING_HOOKS.wrap(self.cleanup, self._disable)

    def begin(self, step: Step) -> None:
        """In the warm-up too, since Dynamo has a guard on the hooks."""
        if not names.TOP_SAVING_HOOKS(True):
            names.PUSH_SAVING_HOOKS(*self.hooks)
            self.hooked = True

    def returned(self) -> None:
        top = names.TOP_SAVING_HOOKS(True)
        if self.hooked and top and top[0] is self.hooks[0]:
            names.POP_SAVING_HOOKS()
            self.hooked = False

    def finish(self, steps: int) -> Measured:
        for stack, held in (self.by_stack if self.at_peak is None else self.at_peak).items():
            self.observer.lines.add(stack, "saved_bytes", held)
        return Measured(cost={"saved_bytes": self.peak})

    def _disable(self, disable: Callable[..., None], message: str, fail: bool = True) -> None:
        """torch.func refuses to run under any hooks."""
        if fail:
            self.returned()
        disable(message, fail)

    def _pack(self, tensor: Any) -> _Saved:
        # An output that held its own node would be a cycle.
        saved = tensor.detach() if tensor.requires_grad else tensor
        return _Saved(saved, self.observer.attempt(self, self._hold, tensor))

    def _hold(self, tensor: Any) -> Callable[[], None] | None:
        while is_wrapper_subclass(type(tensor)):
            tensor = getattr(tensor, tensor.__tensor_flatten__()[0][0])
        held, step = self.storages.of(tensor), self.observer.step
        if held is None or not step.steady or held.step != step.index:
            return None
        size = held.size
        self._change(held, size, 1)
        return lambda: self._change(held, size, -1)

    def _change(self, held: Held, size: int, by: int) -> None:
        before = self.holders.pop(id(held), 0)
        if before + by:
            self.holders[id(held)] = before + by
        if before and before + by:
            return
        if by < 0 and self.at_peak is None:
            self.at_peak = dict(self.by_stack)
        self.live += by * size
        self.by_stack[held.stack] += by * size
        if self.live > self.peak:
            self.peak, self.at_peak = self.live, None
