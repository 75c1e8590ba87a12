"""The most bytes that autograd holds at once for the backward pass, apart from the weights."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

from torchgate.analysis.work import Work, work_in
from torchgate.trace.stacks import Stack
from torchgate.worker.lines.following import Unwatched
from torchgate.worker.probes.common.recorder import Held, Recorder, Storages
from torchgate.worker.probes.probe import Probe, Step
from torchgate.worker.simulate.gpu import native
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
            with Unwatched():
                self.release()


class SavedForBackward(Probe):
    """Checkpointing puts its own hooks over these, and so saves nothing here."""

    name = "autograd"
    needs = (Recorder, Storages)

    def start(self) -> None:
        self.storages = self.observer.probe(Storages)
        self.trace = self.observer.probe(Recorder).trace
        self.unobserved = native.Unobserved if native.is_loaded() else Unwatched
        # The work of the last two steps.
        self.earlier: list[Work] = []
        self.hooked = False
        self.holders: Counter[int] = Counter()
        self.by_stack: Counter[Stack] = Counter()
        self.live = self.peak = 0
        self.at_peak: dict[Stack, int] | None = {}
        self.hooks = [never_compiled(hook) for hook in (self._pack, lambda saved: saved.tensor)]
        never_compiled(_Saved.__del__)
        for name in (names.TOP_SAVING_HOOKS, names.POP_SAVING_HOOKS):
            name.get()
        self.cleanup.callback(self.returned)
        patches.DISABLE_SAVING_HOOKS.wrap(self.cleanup, self._disable, from_dynamo=True)

    def begin(self, step: Step) -> None:
        """After two equal steps, the next is taken to save no more than they did."""
        self.peak, self.at_peak = 0, {}
        repeats = step.steady_index > 0 and self.earlier[:1] == self.earlier[1:]
        if step.steady and not repeats and not names.TOP_SAVING_HOOKS(True):
            names.PUSH_SAVING_HOOKS(*self.hooks)
            self.hooked = True

    def before_sync(self) -> None:
        for stack, held in (self.by_stack if self.at_peak is None else self.at_peak).items():
            if held:
                self.observer.tally(stack, "saved_bytes", held)

    def end(self, step: Step) -> None:
        self.earlier = [*self.earlier[-1:], work_in(self.trace, self.trace.steps[-1])]

    def returned(self) -> None:
        top = names.TOP_SAVING_HOOKS(True)
        if self.hooked and top and top[0] is self.hooks[0]:
            names.POP_SAVING_HOOKS()
            self.hooked = False

    def _disable(self, disable: Callable[..., None], message: str, fail: bool = True) -> None:
        """torch.func refuses to run under any hooks."""
        if fail:
            self.returned()
        disable(message, fail)

    def _pack(self, tensor: Any) -> _Saved:
        with self.unobserved():
            # An output that held its own node would be a cycle.
            saved = tensor if tensor.is_leaf else tensor.detach()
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
        before = self.holders.pop(held.key, 0)
        if before + by:
            self.holders[held.key] = before + by
        if before and before + by:
            return
        if by < 0 and self.at_peak is None:
            self.at_peak = dict(self.by_stack)
        self.live += by * size
        self.by_stack[held.stack] += by * size
        if self.live > self.peak:
            self.peak, self.at_peak = self.live, None
