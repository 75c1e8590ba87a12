"""Tells a script's training loops apart, so that the user learns which one was measured."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, replace
from types import FrameType
from typing import Any

import torch

from torchgate.model.snapshot import Location, Note, Result
from torchgate.model.units import plural
from torchgate.model.workload import Workload
from torchgate.trace.stacks import Frame
from torchgate.worker.entry.scripts.step_ends import MAX_TURNS
from torchgate.worker.lines import frames, loop_statements


@dataclass
class Loop:
    number: int
    # The user's calls, outermost first, and then the outermost `for` or `while` under them.
    place: tuple[Frame, ...]
    # Each optimizer's class and the shapes of its parameters.
    optimizers: set[object]
    updates: int = 0
    # From then on the search for phases may end it early.
    is_measured: bool = False

    def location(self, note: str = "") -> tuple[Location, ...]:
        return tuple(frames.location(frame, note) for frame in self.place[-1:])

    def __str__(self) -> str:
        at, *callers = [
            f"{frames.relative(file)}:{line}" for file, line, _ in self.place[::-1]
        ] or [""]
        called = f" (from {callers[0]})" if callers else ""
        return f"loop {self.number} at {at}{called}" if at else f"loop {self.number}"


class Loops:
    """A new loop starts at another `for` or `while`, or with an optimizer that comes late."""

    def __init__(self) -> None:
        self.seen: list[Loop] = []
        # The loop of each step that has ended.
        self.steps: list[Loop] = []
        self.updated: set[int] = set()
        # By an optimizer's id, which a later one may get once it is freed.
        self.signatures: dict[int, tuple[weakref.ref[Any], object]] = {}

    def enter(self, frame: FrameType, optimizer: Any = None) -> Loop:
        """The loop that an optimizer's step, or a call of the step function, belongs to."""
        place, signature = _place(frame), self._signature(optimizer)
        here = [loop for loop in self.seen if loop.place == place]
        known = [loop for loop in here if signature in loop.optimizers]
        young = [loop for loop in here[-1:] if loop.updates < MAX_TURNS and not loop.is_measured]
        if not (known or young):
            self.seen.append(Loop(len(self.seen) + 1, place, set()))
        self.current = (known or young or self.seen)[-1]
        self.current.optimizers.add(signature)
        self.current.updates += 1
        return self.current

    def step_ended(self) -> None:
        self.steps.append(self.current)

    def has_passed(self, step: int) -> bool:
        """Whether a loop after this step's has begun."""
        return self.seen[-1].number > self.steps[step].number

    def to_skip(self, step: int) -> tuple[str, int] | None:
        """The statement that runs this step's loop, if more training is written after it."""
        found = next(loop_statements.later_training(self.steps[step].place), None)
        return (frames.relative(found[1][0]), found[1][1]) if found else None

    def described(self, result: Result, workload: Workload) -> Result:
        """With the loop that was measured, and notes on the others that are known by now."""
        steady = self.steps[workload.warmup : workload.warmup + workload.steps]
        steady[-1].is_measured = True
        others = (each for each in result.notes if each.rule != "loop")
        notes = (*others, *(() if workload.loop else self._notes(steady)))
        return replace(result, loop=next(iter(steady[-1].location()), None), notes=notes)

    def _notes(self, steady: list[Loop]) -> Iterator[Note]:
        """What suggests that the `steady` steps were not those which the user meant."""
        measured = steady[-1]
        own = measured.location("measured")
        if others := [loop for loop in self.seen if loop in steady and loop is not measured]:
            message = f"the steady steps come from both {others[0]} and {measured}"
            yield Note("loop", message, locations=(*others[0].location("measured"), *own))
        elif later := self.seen[measured.number :]:
            message = f"{measured} was measured, and {later[0]} follows it"
            yield Note("loop", message, locations=(*own, *later[0].location("not measured")))
        elif written := next(loop_statements.later_training(measured.place), None):
            at = frames.location(written[0], "not measured")
            message = f"{measured} was measured, and another follows at {at.file}:{at.line}"
            yield Note("loop", message, locations=(*own, at))
        elif unused := next(self._unused_optimizers(), None):
            message = f"{measured} was measured, in which {unused} took no step"
            yield Note("loop", message, locations=own)

    def _signature(self, optimizer: Any) -> object:
        """It must call no Python function of torch's, since those would count as the step's."""
        if optimizer is None:
            return None
        known = self.signatures.get(id(optimizer))
        if known is None or known[0]() is not optimizer:
            parameters = _parameters(optimizer)
            signature = type(optimizer), tuple([tuple(p.shape) for p in parameters])
            known = self.signatures[id(optimizer)] = weakref.ref(optimizer), signature
            self.updated.update(map(id, parameters))
        return known[1]

    def _unused_optimizers(self) -> Iterator[str]:
        base = torch.optim.Optimizer
        optimizers = [each for each in gc.get_objects() if issubclass(type(each), base)]
        for each in optimizers if self.updated else ():
            parameters = _parameters(each) if "param_groups" in vars(each) else []
            if parameters and self.updated.isdisjoint(map(id, parameters)):
                size = plural(sum(p.numel() for p in parameters), "parameter")
                yield f"the {type(each).__name__} with {size}"


def _parameters(optimizer: Any) -> list[Any]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _place(frame: FrameType | None) -> tuple[Frame, ...]:
    calls: list[Frame] = []
    while frame:
        if frames.is_user(frame.f_code.co_filename):
            calls.append((frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name))
        frame = frame.f_back
    calls.reverse()
    for depth, (file, line, function) in enumerate(calls):
        if loop := loop_statements.outermost(file, line):
            return (*calls[:depth], (file, loop.start, function))
    return tuple(calls)
