"""Explains a recompile by the first op that differs from the step before."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Collection
from typing import Any, NamedTuple

import torch

from torchgate.analysis.base import Measured
from torchgate.model.snapshot import Clue, Location
from torchgate.trace.stacks import Frame, Stack
from torchgate.worker.lines import frames, source
from torchgate.worker.probes.common.origins import Origins
from torchgate.worker.probes.events import Op
from torchgate.worker.probes.probe import Probe, Step
from torchgate.worker.probes.xla.graphs import Graphs
from torchgate.worker.torch_api import ops
from torchgate.worker.torch_api.tensors import spec

MAX_OPS = 200_000
MAX_COMPARED_STEPS = 4


class Seen(NamedTuple):
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    # Sizes, indices and the like are always part of the graph. A scalar operand may be data.
    options: tuple[Any, ...]
    scalars: tuple[float, ...]
    stack: Stack
    origins: tuple[Stack, ...]


class Recompiles(Probe):
    name = "recompiles"
    needs = (Origins,)

    def start(self) -> None:
        self.origins = self.observer.probe(Origins)
        self.compiling = [step for step in self.observer.hints.compiling_steps if step]
        del self.compiling[MAX_COMPARED_STEPS:]
        self.recording = False
        self.previous: list[Seen] = []
        self.current: list[Seen] = []
        self.shared: dict[Seen, Seen] = {}
        self.constants: Counter[float] = Counter()
        self.clues: dict[tuple[Location, ...], Clue] = {}

    def begin(self, step: Step) -> None:
        self.previous, self.current, self.shared = self.current, [], {}
        self.recording = step.index in self.compiling or step.index + 1 in self.compiling

    def after_op(self, op: Op) -> None:
        if self.recording and len(self.current) < MAX_OPS and op.touches(self.observer.device):
            origins = (self.origins.of(tensor) for tensor in op.inputs)
            seen = Seen(
                op.name,
                tuple(map(spec, op.inputs)),
                tuple(map(spec, op.outputs)),
                *_arguments(op),
                op.stack,
                tuple(origin.stack if origin else () for origin in origins),
            )
            self.current.append(self.shared.setdefault(seen, seen))

    def end(self, step: Step) -> None:
        self.recording = False
        # The constants of the step's graphs show which scalars were baked in.
        graphs = self.observer.find(Graphs)
        constants = graphs.constants() if graphs else Counter()
        changed = (constants - self.constants) + (self.constants - constants)
        self.constants = constants
        if step.index in self.compiling and (clue := self._compare(changed)):
            self.clues.setdefault(clue.locations[:1], clue)

    def finish(self, steps: int) -> Measured:
        return Measured(clues=tuple(self.clues.values()))

    def _compare(self, constants: Collection[float]) -> Clue | None:
        suspect = None
        for old, new in itertools.zip_longest(self.previous, self.current):
            if old is None or new is None or old.name != new.name:
                return _control_flow(old, new, self.previous, self.current)
            if clue := _shape(old, new):
                return clue
            for before, after in zip(old.options, new.options, strict=False):
                if before != after:
                    return _baked(new, "An argument", before, after)
            for before, after in zip(old.scalars, new.scalars, strict=False):
                if before != after:
                    clue = _baked(new, "A scalar", f"{before:g}", f"{after:g}")
                    if any(_near(value, constants) for value in (before, after)):
                        return clue
                    suspect = suspect or clue
        return suspect


def _arguments(op: Op) -> tuple[tuple[Any, ...], tuple[float, ...]]:
    schema = ops.schema_of(op.func)
    types = {each.name: str(each.type) for each in schema.arguments} if schema else {}
    options, scalars = [], []
    for name, value in (dict(zip(types, op.args, strict=False)) | op.kwargs).items():
        if isinstance(value, torch.Tensor):
            if value.device.type == "cpu" and not value.dim() and not value.is_complex():
                scalars.append(float(value.detach()))
        elif isinstance(value, int | float) and (
            "number" in types[name] or "Tensor" in types[name]
        ):
            scalars.append(float(value))
        elif "Tensor" not in types[name]:
            options.append(str(value))
    return tuple(options), tuple(value for value in scalars if not math.isnan(value))


def _near(value: float, constants: Collection[float]) -> bool:
    # The constant may have been rounded to bfloat16.
    return any(math.isclose(value, constant, rel_tol=4e-3) for constant in constants)


def _clue(text: str, stack: Stack, *more: tuple[str, list[Frame]]) -> Clue:
    places = [*frames.locations(stack)]
    places[1:1] = [frames.location(frame, note) for note, found in more for frame in found[:1]]
    unique = {(place.file, place.line): place for place in reversed(places)}
    return Clue("compiles", text, tuple(p for p in places if unique[p.file, p.line] is p)[:4])


def _set_at(stack: Stack) -> tuple[str, list[Frame]]:
    return "with a value from", source.set_at(stack[0]) if stack else []


def _shape(old: Seen, new: Seen) -> Clue | None:
    if len(old.inputs) != len(new.inputs):
        change = f"{len(old.inputs)} → {len(new.inputs)}"
        return _clue(f"The number of inputs of {new.name} changes: {change}.", new.stack)
    results = [pair for pair in zip(old.outputs, new.outputs, strict=False) if pair[0] != pair[1]]
    for before, after, origin in zip(old.inputs, new.inputs, new.origins, strict=True):
        if before != after and origin[:1] != new.stack[:1]:
            text = f"An input of {new.name} changes between steps: {before} → {after}."
            return _clue(text, new.stack, ("made at", list(origin)), _set_at(origin or new.stack))
    inputs = [pair for pair in zip(old.inputs, new.inputs, strict=True) if pair[0] != pair[1]]
    for before, after in results or inputs:
        text = f"The shape in {new.name} changes between steps: {before} → {after}."
        return _clue(text, new.stack, _set_at(new.stack))
    return None


def _baked(op: Seen, what: str, before: object, after: object) -> Clue:
    text = f"{what} of {op.name} is baked into the graph, and changes: {before} → {after}."
    return _clue(text, op.stack, _set_at(op.stack))


def _control_flow(
    old: Seen | None, new: Seen | None, before: list[Seen], after: list[Seen]
) -> Clue:
    """Blame whichever of the two lines ran a different number of times."""
    runs = Counter(seen.stack for seen in after)
    runs.subtract(seen.stack for seen in before)
    candidates = [seen for seen in (new, old) if seen]
    op = next((seen for seen in candidates if runs[seen.stack]), candidates[0])
    branch = source.branch_around(op.stack[0]) if op.stack else []
    text = f"Control flow differs between steps: {op.name} runs here on some steps only."
    return _clue(text, op.stack, ("decided at", branch))
