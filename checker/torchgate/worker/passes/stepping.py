"""How a pass asks for steps, whether torchgate calls the step or a script runs by itself.

A pass is a generator, called a plan, that yields the steps which it wants next.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Generator
from itertools import repeat
from types import CodeType
from typing import Any, Generic, NamedTuple, TypeVar

from torchgate.worker.errors import UserError
from torchgate.worker.lines import frames
from torchgate.worker.torch_api.patching import calls_the_program

T = TypeVar("T")
Step = Callable[[], object]


class Steps(NamedTuple):
    times: int
    # Called after each step, while its result is alive.
    sync: Callable[[], None] | None = None
    # Gets the step's result, for a plan that syncs by itself.
    kept: list[object] | None = None


Plan = Generator[Steps, None, T]
# Sets a workload up afresh on a device, runs a plan's steps, and returns the plan's outcome.
Runner = Callable[[Any, Plan[Any]], Any]


class Halted(Exception):
    """Raised in a plan whose steps could not be run. It may still finish with what it has."""


class Progress(Generic[T]):
    """A plan under way. `wanted` is None once it has its `outcome`."""

    outcome: T

    def __init__(self, plan: Plan[T]) -> None:
        self.plan = plan
        self.wanted: Steps | None = None

    def advance(self) -> None:
        try:
            self.wanted = next(self.plan)
        except StopIteration as done:
            self.wanted, self.outcome = None, done.value

    def can_finish_early(self) -> bool:
        try:
            self.plan.throw(Halted())
        except StopIteration as done:
            self.wanted, self.outcome = None, done.value
        except Halted:
            pass
        return self.wanted is None


def follow(plan: Plan[T], step: Step) -> T:
    progress = Progress(plan)
    progress.advance()
    while progress.wanted:
        try:
            _run(step, *progress.wanted)
        except Exception:
            if not progress.can_finish_early():
                raise
        else:
            progress.advance()
    return progress.outcome


@calls_the_program
def _run(
    step: Step, count: int, sync: Callable[[], None] | None, kept: list[object] | None
) -> None:
    if kept is not None:
        kept.append(step())
        _refuse_unstarted(step, kept[0])
    elif sync:
        for _ in repeat(None, count):
            result = step()
            sync()
            del result
    else:
        for _ in repeat(None, count):
            step()


def _refuse_unstarted(step: Step, result: object) -> None:
    """Calling a generator function or an `async def` runs none of its body."""
    if inspect.iscoroutine(result) and inspect.getcoroutinestate(result) == inspect.CORO_CREATED:
        result.close()
        kind = "a coroutine"
    elif inspect.isasyncgen(result):
        kind = "an asynchronous generator"
    elif (
        inspect.isgenerator(result)
        and inspect.getgeneratorstate(result) == inspect.GEN_CREATED
        and _is_the_steps_body(step, result.gi_code)
    ):
        kind = "a generator"
    else:
        return
    raise UserError(
        f"its step returns {kind}, whose code has not run",
        "Make the step a plain function that does the work, as with asyncio.run() or list().",
    )


def _is_the_steps_body(step: Step, generator: CodeType) -> bool:
    """A step may also do its work, and then return a generator over the results."""
    if generator.co_name == "<genexpr>":
        own = getattr(step, "__code__", generator)
        return own.co_name == "<lambda>" and generator in own.co_consts
    return inspect.isgeneratorfunction(step) or frames.is_user(generator.co_filename)
