"""How many fresh samples a model was given, by following its inputs back through the trace."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from torchgate.trace.calls import Call, Tensor
from torchgate.trace.entries import Entry, ModelCall, Op, Origin
from torchgate.trace.trace import Segment

# How far from a call its input is looked for, and how many ops it is followed back through.
MAX_DISTANCE, MAX_DEPTH = 200, 16
_RECURRENT = ("aten::_cudnn_rnn", "aten::mkldnn_rnn_layer")
_SLICING = tuple(f"aten::{each}" for each in ("slice", "narrow", "split", "split_with_sizes"))


def the_model(calls: Sequence[ModelCall]) -> list[ModelCall]:
    """The calls of the first model that trains, or else of the first."""
    if not calls:
        return []
    first = min(calls, key=lambda e: (not e.grad_enabled, not e.is_trainable, e.model))
    return [e for e in calls if (e.model, e.grad_enabled) == (first.model, first.grad_enabled)]


def batch_axis(call: ModelCall, segment: Segment) -> int:
    """1 if the first attention or recurrent layer takes the input's rows as its sequence."""
    shape = call.input.shape
    if len(shape) not in (2, 3) or shape[0] == shape[1]:
        return 0
    ops = (e.call for e, _ in segment.counted if isinstance(e, Op) and not e.backward)
    length, sequences = next(filter(None, map(_sequences, ops)), (0, 0))
    return int(length == shape[0] and sequences % shape[1] == 0)


def _sequences(call: Call) -> tuple[int, int] | None:
    """Their length, and their number or a multiple of it."""
    first = call.inputs[0].shape if call.inputs else ()
    if (sizes := call.attention) and sizes.scores:
        return sizes.scores // sizes.keys, sizes.queries * sizes.keys // sizes.scores
    if "softmax" in call.name and len(first) > 2 and first[-1] == first[-2]:
        return first[-1], math.prod(first[:-2])
    if call.name in _RECURRENT and len(first) == 3:
        state = next((each.shape for each in call.inputs[1:] if len(each.shape) == 3), first)
        return math.prod(first[:2]) // state[1], state[1]
    return None


class Sources:
    """A source is an op that brings rows into the step, or a tensor from before the step.

    However often its rows are used, padded or duplicated, a source gives no more than it has.
    """

    def __init__(self, segment: Segment) -> None:
        self.segment = segment

    @cached_property
    def made(self) -> dict[Origin, list[tuple[Op, int]]]:
        found = defaultdict(list)
        for entry, times in self.segment.counted:
            if isinstance(entry, Op) and entry.call.fresh and not entry.call.is_view:
                found[Origin(entry.call.name, entry.stack)].append((entry, times))
        return found

    def samples(self, calls: Sequence[ModelCall]) -> float:
        """Over all of the segment's steps."""
        used: Counter[object] = Counter()
        has: Counter[object] = Counter()
        for call, origins, step in self._with_origins(set(calls)):
            rows = _rows(call.input)
            if not origins:  # Compiled code hides where its inputs come from.
                used[call.model] += rows
                has[call.model] += rows * (not call.is_repeat)
                continue
            # A weight may have the input's shape.
            found = [(*self._followed(each, call.input, MAX_DEPTH), each) for each in origins]
            rows, source, fresh, origin = max(
                found, key=lambda each: (each[2] > 0, self._sliced(each[1], step))
            )
            key = source if fresh else (source, step)
            used[key] += rows
            if fresh:
                has[key] = fresh
            else:
                own = has[key] + rows * (source == origin and not call.is_repeat)
                has[key] = max(own if key in has else rows, self._sliced(source, step))
        return sum(min(rows, has[key]) for key, rows in used.items())

    def _with_origins(
        self, calls: set[ModelCall]
    ) -> Iterator[tuple[ModelCall, list[Origin | None], int]]:
        """Each call, with the origins that its input may have."""
        trace = self.segment.trace
        for step, (positions, counted) in enumerate(
            zip(self.segment.steps, self.segment.by_step, strict=True)
        ):
            numbers = {n for n in counted if isinstance(trace.entries[n], ModelCall)}
            for position in (each for each in positions if trace.order[each] in numbers):
                if (call := trace.entries[trace.order[position]]) not in calls:
                    continue
                assert isinstance(call, ModelCall)
                later = (trace.entries[n] for n in trace.order[position : position + MAX_DISTANCE])
                yield call, list(_origins(call.input, later)), step

    def _followed(
        self, origin: Origin | None, tensor: Tensor, depth: int
    ) -> tuple[int, Origin | None, int]:
        """A tensor's distinct rows, their source, and all rows that the steps took from that."""
        makers = self.made.get(origin, []) if origin else []
        makers = [e for e in makers if e[0].call.fresh[0].dtype == tensor.dtype] or makers
        if not makers:
            return _rows(tensor), origin, 0
        op = next((e for e, _ in makers if e.call.fresh[0].shape == tensor.shape), makers[0][0])
        result, inputs = op.call.fresh[0], list(zip(op.origins, op.call.inputs, strict=False))
        own = sum(times * _rows(each.call.fresh[0]) for each, times in makers)
        parts = {e[0]: e[1] for e in inputs if e[1].shape and _rows(e[1]) <= _rows(result)}
        if op.call.short_name == "stack" or not (parts and depth):
            return _rows(tensor), origin, own
        most = max(map(_rows, parts.values()))
        found = [
            self._followed(*each, depth - 1) for each in parts.items() if _rows(each[1]) == most
        ]
        rows, source, fresh = min(found, key=lambda each: bool(each[2]))
        if op.call.short_name == "cat" and most < _rows(result):
            if len({each[1] for each in found}) > 1 or fresh >= own:
                return _rows(tensor), origin, own
        elif not fresh and inputs[0][1].device != result.device:
            source, fresh = origin, own
        return min(rows, _rows(tensor)), source, fresh

    def _sliced(self, source: Origin | None, step: int) -> int:
        """The rows in the slices that a step took of a tensor from before it."""
        entries = self.segment.trace.entries
        return sum(
            times * _rows(part)
            for number, times in self.segment.by_step[step].items()
            if isinstance(op := entries[number], Op) and op.call.name in _SLICING
            for part in op.call.outputs
            if op.origins[:1] == (source,) and _rows(part) < _rows(op.call.inputs[0])
        )


def _origins(wanted: Tensor, later: Iterable[Entry]) -> Iterator[Origin | None]:
    """Of the operands like this one, up to the first op with FLOPs."""
    for op in (each for each in later if isinstance(each, Op) and not each.in_generated_code):
        for tensor, origin in zip(op.call.inputs, op.origins, strict=False):
            if (tensor.shape, tensor.dtype) == (wanted.shape, wanted.dtype):
                yield origin
        if op.call.flops:
            return


def _rows(tensor: Tensor) -> int:
    return tensor.shape[0] if tensor.shape else 1
