"""The samples that a step consumes, and how its cost follows the size of its input."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Sequence
from functools import partial

from torchgate.analysis import gpu_time
from torchgate.analysis.base import Analysis, Measured
from torchgate.analysis.collectives import kind_of
from torchgate.analysis.flops import FLOPS
from torchgate.analysis.model_inputs import Sources, batch_axis, the_model
from torchgate.analysis.traffic import TRAFFIC
from torchgate.estimate import timeline
from torchgate.model.fields import Number
from torchgate.model.sizes import (
    BATCHES,
    ERROR,
    LARGEST,
    MEAN,
    OPERANDS,
    RESIDUAL,
    SAMPLES,
    SIZE,
    TOKENS,
)
from torchgate.model.workload import Workload
from torchgate.trace.entries import Batch, Direct, ModelCall, Op
from torchgate.trace.lines import LineCosts
from torchgate.trace.stacks import OPTIMIZER, Stack, details
from torchgate.trace.trace import Segment
from torchgate.virtual.cuda.records import Kind

_Marker = Batch | ModelCall
# A sum of fewer bytes is taken to be a statistic, such as a router's load.
_ACTIVATION = 1 << 16


def analysis(workload: Workload) -> Analysis:
    return Analysis(SAMPLES, {}, partial(_measure, workload), ("ops", SAMPLES))


def markers(segment: Segment) -> list[list[_Marker]]:
    """Each step's, in order."""
    entries, order = segment.trace.entries, segment.trace.order
    own = {n for n, each in enumerate(entries) if isinstance(each, _Marker)}
    return [
        [entries[n] for n in order[step.start : step.stop] if n in own]  # type: ignore[misc]
        for step in segment.steps
    ]


class Consumed:
    """What a segment's steps take in. With `lines`, only at those lines."""

    def __init__(self, segment: Segment, lines: set[Stack] | None = None) -> None:
        self.segment, steps = segment, markers(segment)
        calls = [e for step in steps for e in step if isinstance(e, ModelCall)]
        self.calls = [e for e in the_model(calls) if lines is None or e.stack in lines]
        trains = any(each.grad_enabled for each in self.calls)
        batches = [_not_for_evaluation(step, trains) for step in steps]
        self.batches = [each for step in batches for each in step] if all(batches) else []
        self.lines = {each.stack for each in self.calls}
        self.axis = batch_axis(self.calls[0], segment) if self.calls else 0

    def samples(self) -> float:
        """On this rank, in a step."""
        if self.batches or any(each.samples is not None for each in self.calls):
            total: float = sum(each.samples or 0 for each in self.batches or self.calls)
        elif self.axis:
            total = sum(self.rows(each) for each in self.calls if not each.is_repeat)
        else:
            total = Sources(self.segment).samples(self.calls)
        return total / len(self.segment.steps)

    def rows(self, each: _Marker) -> int:
        shape = each.input.shape if isinstance(each, ModelCall) else ()
        return each.samples or next(iter(shape[self.axis :]), 0)


def _not_for_evaluation(step: Sequence[_Marker], trains: bool) -> list[Batch]:
    """A step that trains only evaluates a batch which no call with autograd follows."""
    groups: list[tuple[Batch, list[bool]]] = []
    for each in step:
        if isinstance(each, Batch):
            groups.append((each, []))
        elif groups:
            groups[-1][1].append(each.grad_enabled)
    return [batch for batch, calls in groups if any(calls) or not (calls and trains)]


def _measure(workload: Workload, segment: Segment, _: LineCosts) -> Measured:
    found, steps = Consumed(segment), len(segment.steps)
    shards = max((each.shards for each in found.batches), default=0) or _data_parallel(segment)
    samples = workload.samples if isinstance(workload.samples, int) else found.samples() * shards
    if not samples:
        return Measured(cost=_drawn(segment))
    cost: dict[str, Number] = {SAMPLES: samples}
    sized: Sequence[_Marker] = found.calls or found.batches
    if not sized:
        return Measured(cost=cost)
    cost[BATCHES] = min(len(each) for each in (found.batches, found.calls) if each) / steps
    cost[SIZE] = sum(each.elements for each in sized) / steps
    inputs = [each.input for each in found.calls]
    if inputs and all(len(e.shape) == 2 and e.dtype in ("s64", "s32") for e in inputs):
        length = sum(e.elements for e in inputs) / sum(e.shape[found.axis] for e in inputs)
        cost[TOKENS] = samples * length
    (whole,) = markers(Segment(segment.trace, [range(len(segment.trace.order))]))
    if not isinstance(workload.samples, int):
        cost |= _varying(SAMPLES, samples, found.batches or found.calls, whole, found.rows)
    if varying := _varying(SIZE, cost[SIZE], sized, whole, lambda each: each.elements):
        cost |= varying | {f"{SIZE}.{LARGEST}": max(each.elements for each in sized)}
        own = set(sized)
        sizes = [sum(e.elements for e in step if e in own) for step in markers(segment)]
        cost |= _fitted(sizes, segment, workload)
    first = (found.batches or found.calls)[0]
    return Measured(cost=cost, fed_at=segment.trace.locations(first.stack, 2)[:2])


def _data_parallel(segment: Segment) -> int:
    """Ranks share their samples if they sum activations inside a module, or form a pipeline."""
    if segment.trace.ranks == 1:
        return 1
    tensor = pipeline = 1
    for op in (each for each, _ in segment.executed if each.cuda):
        kind = kind_of(op.call.name)
        in_module = not op.backward and details(op.stack)[1] not in ("", OPTIMIZER)
        for call in (each for each in op.cuda if each.kind == Kind.COLLECTIVE):
            if kind in ("all-reduce", "reduce-scatter") and in_module and call.size >= _ACTIVATION:
                tensor = max(tensor, call.detail)
    for entry, _ in segment.counted:
        calls = entry.cuda if isinstance(entry, Op | Direct) else ()
        sent = (e.detail for e in calls if e.kind == Kind.COLLECTIVE and e.function == "ncclSend")
        is_exchange = isinstance(entry, Op) and kind_of(entry.call.name) not in ("", "send")
        pipeline = max([pipeline, *(() if is_exchange else sent)])
    return max(segment.trace.ranks // (tensor * pipeline), 1)


def _varying(
    name: str,
    steady: float,
    own: Sequence[_Marker],
    whole: Sequence[_Marker],
    size: Callable[[_Marker], int],
) -> dict[str, float]:
    """The search for phases has seen more batches than the steady steps have."""
    places = {(type(each), each.stack, getattr(each, "grad_enabled", None)) for each in own}
    if len({(each.stack, size(each)) for each in own}) <= len(places):
        return {}
    every = [
        size(e) for e in whole if (type(e), e.stack, getattr(e, "grad_enabled", None)) in places
    ]
    scale = steady / (statistics.fmean(map(size, own)) or 1)
    return {
        f"{name}.{MEAN}": scale * statistics.fmean(every),
        f"{name}.{ERROR}": scale * statistics.stdev(every) / math.sqrt(len(every)),
    }


def _fitted(sizes: Sequence[int], segment: Segment, workload: Workload) -> dict[str, float]:
    if len(set(sizes)) < 2:
        return {}
    steps = [Segment(segment.trace, [each]) for each in segment.steps]
    series = {
        name: [each.measure(step, LineCosts()).cost[name] for step in steps]
        for name, each in (("flops", FLOPS), ("bytes_moved", TRAFFIC))
    }
    if workload.chip and not workload.chip.tpu:
        events = gpu_time.steps_of(segment, workload.chip, segment.trace.lines.python_calls)
        series["step_time"] = list(map(timeline.step_time, events))
    found = {f"{SIZE}.{RESIDUAL}": 0.0}
    for name, costs in series.items():
        if len(costs) == len(sizes) and (mean := statistics.fmean(costs)):
            slope, intercept = statistics.linear_regression(sizes, costs)
            found[f"{SIZE}.{name}"] = max(slope, 0) * statistics.fmean(sizes) / mean
            left = [
                cost - slope * size - intercept for size, cost in zip(sizes, costs, strict=True)
            ]
            residual = math.hypot(*left) / math.sqrt(len(sizes) * max(len(sizes) - 2, 1)) / mean
            found[f"{SIZE}.{RESIDUAL}"] = max(found[f"{SIZE}.{RESIDUAL}"], residual)
    return found


def _drawn(segment: Segment) -> dict[str, Number]:
    """The operands that matmuls and convolutions get from no other op's work."""
    ops = [each for each, _ in segment.counted if isinstance(each, Op)]
    derived = {(e.call.name, e.stack) for e in ops if e.call.inputs and not e.call.is_view}
    shapes = {
        (op.stack, number, tensor.shape)
        for op in ops
        if op.call.flops and not op.backward
        for number, (tensor, origin) in enumerate(zip(op.call.inputs, op.origins, strict=False))
        if origin not in derived
    }
    return (
        {SIZE: sum(math.prod(each[2]) for each in shapes), OPERANDS: len(shapes)} if shapes else {}
    )
