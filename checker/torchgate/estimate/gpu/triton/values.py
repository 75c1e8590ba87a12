"""What is known of a value over a whole launch: its range, its mean and what it varies with."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import NamedTuple

INF = math.inf


class Value(NamedTuple):
    """A whole number, a pointer's offset in elements, or a truth, whose mean is its probability."""

    low: float = -INF
    high: float = INF
    # None if it is not known, as for any float.
    mean: float | None = None
    # The grid's axes, numbered 0 to 2, and the loops that it varies with, each with its length.
    axes: frozenset[tuple[int, float]] = frozenset()
    # For each dimension of a block: the distance between neighbours.
    strides: tuple[float, ...] = ()
    # The number of the argument that a pointer comes from.
    pointer: int | None = None
    # Of a comparison: how far its right side is above its left.
    gap: float | None = None

    @property
    def is_constant(self) -> bool:
        return self.low == self.high

    @property
    def span(self) -> float:
        return self.high - self.low + 1

    def lanes(self, shape: Sequence[int]) -> int:
        """How many of a block's elements differ."""
        return math.prod(n for n, stride in zip(shape, self.strides, strict=False) if stride)


def constant(number: float) -> Value:
    return Value(number, number, number)


def unknown(operands: Sequence[Value]) -> Value:
    strides = zip_longest(*(each.strides for each in operands), fillvalue=0)
    pointers = (each.pointer for each in operands if each.pointer is not None)
    return Value(
        axes=frozenset().union(*(each.axes for each in operands)),
        strides=tuple(INF if any(each) else 0 for each in strides),
        pointer=next(pointers, None),
    )


def _made(a: Value, b: Value, low: float, high: float, mean: float | None) -> Value:
    """Its lanes lie as those of a sum do."""
    strides = tuple(map(sum, zip_longest(a.strides, b.strides, fillvalue=0)))
    pointer = b.pointer if a.pointer is None else a.pointer
    return Value(low, high, mean, a.axes | b.axes, strides, pointer)


def _mean(a: Value, b: Value, function: Callable[[float, float], float]) -> float | None:
    return None if a.mean is None or b.mean is None else function(a.mean, b.mean)


def add(a: Value, b: Value) -> Value:
    return _made(a, b, a.low + b.low, a.high + b.high, _mean(a, b, lambda x, y: x + y))


def subtract(a: Value, b: Value) -> Value:
    return _made(a, b, a.low - b.high, a.high - b.low, _mean(a, b, lambda x, y: x - y))


def multiply(a: Value, b: Value) -> Value:
    corners = [x * y if x and y else 0 for x in (a.low, a.high) for y in (b.low, b.high)]
    own = _made(a, b, min(corners), max(corners), _mean(a, b, lambda x, y: x * y))
    if own.is_constant:
        return constant(own.low)
    block, factor = (a, b) if any(a.strides) else (b, a)
    scale = INF if any(factor.strides) or factor.mean is None else abs(factor.mean)
    return own._replace(strides=tuple(each and each * scale for each in block.strides))


def divide(a: Value, b: Value) -> Value:
    """Most neighbours get the same quotient."""
    if b.low <= 0 or b.mean is None:
        return unknown((a, b))
    corners = [x // y if abs(x) < INF else x for x in (a.low, a.high) for y in (b.low, b.high)]
    low, high = min(corners), max(corners)
    mean = None if a.mean is None else min(max((a.mean + 0.5) / b.mean - 0.5, low), high)
    strides = tuple(each // b.mean if each < INF else INF for each in a.strides)
    return _made(a, b, low, high, mean)._replace(strides=strides)


def remainder(a: Value, b: Value) -> Value:
    if b.low <= 0 or b.mean is None:
        return unknown((a, b))
    if a.is_constant and b.is_constant:
        return constant(a.low % b.low)
    if a.low >= 0 and a.high < b.low:
        return a
    return _made(a, b, 0, b.high - 1, None if a.mean is None else (b.mean - 1) / 2)


def extreme(pick: Callable[[float, float], float], a: Value, b: Value) -> Value:
    return _made(a, b, pick(a.low, b.low), pick(a.high, b.high), _mean(a, b, pick))


def select(condition: Value, a: Value, b: Value) -> Value:
    """An unknown number stays as it is when a comparison wraps it or masks it."""
    if condition.mean in (0, 1):
        return a if condition.mean else b
    share = 0.5 if condition.mean is None else condition.mean
    mean = _mean(a, b, lambda x, y: share * x + (1 - share) * y)
    own = _made(a, b, min(a.low, b.low), max(a.high, b.high), mean)
    strides = tuple(map(max, zip_longest(a.strides, b.strides, fillvalue=0)))
    return own._replace(axes=own.axes | condition.axes, strides=strides)


def truth(operands: Sequence[Value], probability: float | None) -> Value:
    low, high = (probability, probability) if probability in (0, 1) else (0, 1)
    return unknown(operands)._replace(low=low, high=high, mean=probability, pointer=None)


def compare(predicate: str, a: Value, b: Value) -> Value:
    """The difference of the two sides is taken to be spread evenly over its range."""
    test = predicate[-2:]
    gap = subtract(a, b) if test in ("gt", "ge") else subtract(b, a)
    if gap.mean is None:
        return truth((a, b), None)
    if test in ("eq", "ne"):
        equal = (gap.low <= 0 <= gap.high) / gap.span
        return truth((a, b), equal if test == "eq" else 1 - equal)
    above = gap.high + (test in ("le", "ge"))
    return truth((a, b), min(max(above / gap.span, 0), 1))._replace(gap=gap.mean)


def logic(name: str, a: Value, b: Value) -> Value:
    """A truth that is not known counts as true in a mask, so the other side still limits that."""
    if a.mean is None or b.mean is None:
        known = b.mean if a.mean is None else a.mean
        return truth((a, b), known if name == "andi" and known != 1 else None)
    both = a.mean * b.mean
    either = a.mean + b.mean - both
    return truth((a, b), {"andi": both, "ori": either}.get(name, either - both))


def _shifted(how: Callable[[Value, Value], Value], a: Value, b: Value) -> Value:
    is_fixed = b.is_constant and 0 <= b.low < 64
    return how(a, constant(2**b.low)) if is_fixed else unknown((a, b))


def _masked(a: Value, b: Value) -> Value:
    is_low_bits = b.is_constant and b.low >= 0 and not int(b.low) & int(b.low + 1)
    return remainder(a, constant(b.low + 1)) if is_low_bits else unknown((a, b))


BINARY: dict[str, Callable[[Value, Value], Value]] = {
    **dict.fromkeys(("addi", "addptr"), add),
    "subi": subtract,
    "muli": multiply,
    **dict.fromkeys(("divsi", "divui", "floordivsi"), divide),
    **dict.fromkeys(("remsi", "remui"), remainder),
    **dict.fromkeys(("minsi", "minui"), lambda a, b: extreme(min, a, b)),
    **dict.fromkeys(("maxsi", "maxui"), lambda a, b: extreme(max, a, b)),
    **dict.fromkeys(("shrsi", "shrui"), lambda a, b: _shifted(divide, a, b)),
    "shli": lambda a, b: _shifted(multiply, a, b),
    "andi": _masked,
}
