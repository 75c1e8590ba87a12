"""Where one of a script's steps ends."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from contextlib import ExitStack
from types import FrameType
from typing import Any

from torch.optim.optimizer import register_optimizer_step_post_hook

from torchgate.worker.backends import Backend
from torchgate.worker.entry.scripts.program import Program
from torchgate.worker.errors import UserError
from torchgate.worker.torch_api import optimizers
from torchgate.worker.torch_api.import_hooks import after_import
from torchgate.worker.torch_api.patching import calls_the_program, hidden_from_dynamo

# An optimizer that sits out so many of the others' steps no longer ends the steps.
MAX_TURNS = 16
Signal = Callable[[], None]
# Whether a step counts, given the frame in which it ends and its optimizer, if it has one.
Filter = Callable[[FrameType, Any], bool]


class AtOwnSync:
    """On a lazy device a step lasts until the script syncs, since a sync of ours would add a graph.

    If the script turns out to have no sync, its steps end with their work.
    """

    def __init__(self, backend: Backend, end: Signal, catch_up: bool, cleanup: ExitStack) -> None:
        self.backend = backend
        self.end = end
        # Whether the warm-up has room for a step that was seen late, and so is empty.
        self.catch_up = catch_up
        self.waiting = False
        self.synced_at: object = None
        self.syncs = backend.after_each_sync(cleanup, hidden_from_dynamo(self._synced))

    def work_done(self) -> None:
        if self.waiting:
            self.syncs = self.waiting = False
            if self.catch_up:
                self.end()
        self.waiting = self.syncs and self.backend.work_so_far() != self.synced_at
        if not self.waiting:
            self.end()

    def flush(self) -> None:
        if self.waiting:
            self.waiting = self.catch_up = False
            self.end()

    def _synced(self) -> None:
        self.synced_at = self.backend.work_so_far()
        self.flush()


def at_optimizer_steps(done: Signal, counts: Filter, cleanup: ExitStack) -> None:
    """Of several optimizers, the last in the loop ends the step.

    A wrapper that skips the update to accumulate gradients never calls the real optimizer.
    """
    turns: list[object] = []
    last: object = None

    def stepped(optimizer: Any, *_: Any) -> None:
        nonlocal last
        if optimizers.is_wrapped() or not counts(sys._getframe(), optimizer):
            return
        # An optimizer that is made anew for each step counts as the same one.
        key = tuple(id(each) for group in optimizer.param_groups for each in group["params"][:1])
        own = type(optimizer), key[:1]
        if not turns:
            turns.append(own)
            done()
            return
        if last is None and own in turns:
            last = turns[-1]
        elif turns.count(own) >= MAX_TURNS:
            last = own
        turns.append(own)
        if own == last:
            del turns[:-1]
            done()

    cleanup.callback(register_optimizer_step_post_hook(hidden_from_dynamo(stepped)).remove)


def at_calls(step: str, program: Program, done: Signal, counts: Filter, cleanup: ExitStack) -> None:
    module, _, name = step.partition(":")
    depth = 0

    def returned() -> None:
        if counts(sys._getframe(), None):
            done()

    ended = hidden_from_dynamo(returned)

    def decorate(function: Any) -> Any:
        if isinstance(function, staticmethod | classmethod):
            return type(function)(decorate(function.__func__))

        @functools.wraps(function)
        @calls_the_program
        def call(*arguments: Any, **keywords: Any) -> Any:
            nonlocal depth
            depth += 1
            try:
                result = function(*arguments, **keywords)
            finally:
                depth -= 1
            if not depth:
                ended()
            return result

        return call

    def replace(owner: Any) -> None:
        *path, last = name.split(".")
        try:
            owner = functools.reduce(getattr, path, owner)
            function = getattr(owner, last)
        except AttributeError:
            raise UserError(f"{module} has no function {name}", "Correct step=.") from None
        setattr(owner, last, decorate(inspect.getattr_static(owner, last, function)))

    if module in program.names:
        program.decorate(name, decorate)
    else:
        after_import(cleanup, module, replace)
