"""Runs a kernel's IR once, on ranges in place of numbers, and counts what it does."""

from __future__ import annotations

import math
import re
import statistics
from collections.abc import Sequence
from functools import lru_cache
from itertools import count
from typing import Any, get_args

from torchgate.estimate.gpu.kernels import Buffer, Counted, Precision, Traffic, TritonLaunch
from torchgate.estimate.gpu.triton import instructions, values
from torchgate.estimate.gpu.triton.ir import Block, Module, Operation, parsed
from torchgate.estimate.gpu.triton.tally import Access, Tally
from torchgate.estimate.gpu.triton.values import INF, Value, constant, unknown

# The unit in which the L2 cache is read and written, in bytes.
SECTOR = 32
MAX_OPERATIONS = 300_000
_ENDS = ("yield", "return", "condition")
_SAME = ("splat", "broadcast", "extsi", "extui", "trunci", "index_cast", "bitcast")
_WRITES = ("store", "atomic_rmw", "atomic_cas")
_DOT_TYPES: dict[str, Precision] = {
    "e2m1": "float4",
    "f8|e[45]m": "float8",
    "i8": "int8",
    "f16": "half",
    "f64": "float64",
}


class TooLong(Exception):
    """Loops are nested too deeply to be followed."""


@lru_cache(maxsize=4096)
def counted(launch: TritonLaunch, name: str) -> Counted:
    """Code that cannot be followed is `is_partial`, with what was counted until then."""
    run, programs = _Run(launch), math.prod(launch.grid)
    try:
        run.call(parsed(launch.code))
    except (TooLong, LookupError, ValueError, ArithmeticError, StopIteration, RecursionError):
        run.tally.is_partial = True
    tally, counts = run.tally, run.tally.counts
    distinct, again, held = tally.traffic(launch.arguments)
    return Counted(
        name,
        Traffic(round(distinct)),
        tuple((each, programs * counts[each]) for each in get_args(Precision) if counts[each]),
        programs * counts["instructions"],
        programs * counts["special"],
        programs * counts["cached"],
        counts["waits"] / (working := tally.working()),
        tally.collisions,
        max(round(programs * working), 1),
        launch.threads,
        read_again=again,
        held=held,
        kind="triton",
        is_partial=tally.is_partial,
    )


class _Run:
    """`times` is always how often an average program gets to an operation."""

    def __init__(self, launch: TritonLaunch) -> None:
        self.launch, self.programs = launch, math.prod(launch.grid)
        self.tally, self.known = Tally(), dict[str, Value]()
        self.loops, self.left = count(3), MAX_OPERATIONS
        # By the name of a tensor descriptor: the sizes of its tensor.
        self.described: dict[str, Sequence[Value]] = {}

    def call(self, module: Module) -> None:
        self.module = module
        given = [
            constant(each)
            if isinstance(each, int)
            else Value(0, 0, 0, pointer=n)
            if each
            else Value()
            for n, each in enumerate(self.launch.arguments)
        ]
        for number, (name, kind) in enumerate(module.parameters):
            if "tensordesc" in kind:
                self.described[name] = given[number + 1 :]
        self.region(module.kernel.regions[0], module.kernel.operands, given, 1)

    def region(
        self, blocks: list[Block], names: Sequence[str], given: Sequence[Value], times: float
    ) -> list[Value]:
        self.known.update(zip(blocks[0].arguments or names, given, strict=False))
        return self.block(blocks, blocks[0], times)

    def block(self, blocks: list[Block], block: Block, times: float) -> list[Value]:
        """Its first load waits for memory, unless a dot's pipeline has asked for it ahead."""
        names = {each.name for each in block.operations}
        self.tally.counts["waits"] += times * ("load" in names and "dot" not in names)
        for each in block.operations:
            if (left := self.left - 1) < 0:
                raise TooLong
            self.left, given = left, [self.known.get(name, Value()) for name in each.operands]
            if each.name in _ENDS:
                return given
            if each.name in ("br", "cond_br"):
                return list(self.jump(blocks, each, given, times))
            special = getattr(self, f"_{each.name}", None)
            results = special(each, given, times) if special else self.other(each, given, times)
            results = results if isinstance(results, list) else [results] * len(each.results)
            self.known.update(zip(each.results, results, strict=False))
        return []

    def apart(self, run: Any, *arguments: Any) -> tuple[list[Value], Tally]:
        outer, self.tally = self.tally, Tally()
        try:
            return run(*arguments), self.tally
        finally:
            self.tally = outer

    def branch(self, condition: Value, ways: Sequence[Any], times: float) -> list[Value]:
        """If the condition depends on data, the longer way counts."""
        shares = (1, 1) if condition.mean is None else (condition.mean, 1 - condition.mean)
        taken = [self.apart(way, times * n) for way, n in zip(ways, shares, strict=False) if n]
        tallies = sorted((each for _, each in taken), key=lambda each: -each.weight)
        if condition.mean is not None and all(axis < 3 for axis, _ in condition.axes):
            own = zip(filter(None, shares), taken, strict=False)
            self.tally.ways += ((each.weight, share) for share, (_, each) in own)
        for each in tallies[:1] if condition.mean is None else tallies:
            self.tally.include(each)
        if len(taken) < 2:
            return taken[0][0] if taken else []
        return [values.select(condition, *e) for e in zip(taken[0][0], taken[1][0], strict=False)]

    def jump(self, blocks: list[Block], op: Operation, given: list[Value], times: float) -> Any:
        def way(label: str, passed: str) -> Any:
            target = next(each for each in blocks if each.label == label)
            own = [self.known[name] for name in re.findall(r"%[\w.$#-]+", passed)]
            return lambda n: (
                self.known.update(zip(target.arguments, own, strict=True)),
                self.block(blocks, target, n),
            )[1]

        ways = [way(*each) for each in re.findall(r"(\^\w+)([^^]*)", op.text)]
        return self.branch(given[0] if ways[1:] else constant(1), ways, times)

    def _if(self, op: Operation, given: list[Value], times: float) -> list[Value]:
        ways = [lambda n, own=each: self.region(own, (), (), n) for each in op.regions]
        return self.branch(given[0], ways, times)

    def _call(self, op: Operation, given: list[Value], times: float) -> list[Value]:
        called, known = self.module.functions[op.function], dict(self.known)
        results, self.known = self.region(called.regions[0], called.operands, given, times), known
        return results

    def _for(self, op: Operation, given: list[Value], times: float) -> list[Value]:
        start, end, step = given[1:4]
        names, length = [op.operands[0], *op.operands[4::2]], values.subtract(end, start)
        trips = None
        if length.mean is not None and step.mean:
            trips = max(length.mean / step.mean, 0)
            trips = math.ceil(trips) if length.is_constant else trips + (1 - 1 / step.mean) / 2

        def body(carried: list[Value], n: float) -> list[Value]:
            index = values.add(carried[0], step)
            return [index, *self.region(op.regions[0], names, carried, n)]

        return self.loop(body, [start, *given[5::2]], trips, times, end)[1:]

    def _while(self, op: Operation, given: list[Value], times: float) -> list[Value]:
        """Its length follows from how fast the two sides of its test come together."""
        gaps: list[float | None] = []

        def body(carried: list[Value], n: float) -> list[Value]:
            test, *passed = self.region(op.regions[0], op.operands[::2], carried, n)
            gaps.append(test.gap)
            return self.region(op.regions[1], (), passed, n)

        self.apart(body, self.apart(body, given[1::2], 1)[0], 1)
        first, second = gaps[:2]
        trips: float | None = None
        if first is not None and second is not None and first > second:
            trips = max(math.ceil(first / (first - second)), 0)
        elif any(each.name.startswith("atomic") or "isVolatile" in each.text for each in op.walk()):
            trips = 1  # It waits for a lock.
        results = self.loop(body, given[1::2], trips, times, Value())
        return results if len(results) == len(op.results) else [unknown(results)] * len(op.results)

    def loop(
        self, body: Any, first: list[Value], trips: float | None, times: float, end: Value
    ) -> list[Value]:
        """One trip shows how far each value moves. The next is run with their whole ranges."""
        self.tally.is_partial |= trips is None
        if not (trips := 1 if trips is None else trips):
            return first
        axis = frozenset({(next(self.loops), max(trips, 1))})
        moved, last = [], []
        for before, after in zip(first, self.apart(body, first, 1)[0], strict=True):
            if before.mean is None or after.mean is None:
                last.append(after._replace(low=-INF, high=INF, mean=None, axes=after.axes | axis))
                moved.append(last[-1])
                continue
            step = after.mean - before.mean
            whole = step * max(trips - 1, 0)
            way = Value(min(whole, 0), max(whole, 0), whole / 2, axis if step else frozenset())
            moved.append(values.add(before, way))
            last.append(values.add(before, constant(step * trips)))
        if end.mean is not None and not end.is_constant:
            moved[0] = moved[0]._replace(high=max(moved[0].high, end.high - 1))
        body(moved, times * trips)
        return last

    def _load(self, op: Operation, given: list[Value], times: float) -> Value:
        address = given[0]
        self.access(op, address, given[1:2], times)
        buffer = None if address.pointer is None else self.launch.arguments[address.pointer]
        if not (isinstance(buffer, Buffer) and buffer.values):
            return unknown([address])._replace(pointer=None)
        first, last = max(address.low, 0), min(address.high, len(buffer.values))
        own = buffer.values[int(first) : int(last) + 1] or buffer.values
        loaded = unknown([address])._replace(pointer=None)
        return loaded._replace(low=min(own), high=max(own), mean=statistics.fmean(own))

    def _store(self, op: Operation, given: list[Value], times: float) -> Value:
        self.access(op, given[0], given[2:3] * (op.name != "atomic_cas"), times)
        return unknown(given[:1])._replace(pointer=None)

    _atomic_rmw = _atomic_cas = _store

    def access(self, op: Operation, address: Value, mask: list[Value], times: float) -> None:
        size = max(int(re.findall(r"ptr<\D*(\d+)", op.types)[0]) // 8, 1)
        share = mask[0].mean if mask and mask[0].mean is not None else 1
        lanes, is_atomic = address.lanes(op.shape) * share, op.name.startswith("atomic")
        looped = math.prod(length for axis, length in address.axes if axis > 2)
        own = min(lanes * min(looped, max(times, 1)), address.span)
        distinct = lanes * min(math.prod(n for _, n in address.axes), times * self.programs)
        distinct = min(distinct, address.span)
        stride = min(filter(None, address.strides), default=1)
        counts, elements = self.tally.counts, math.prod(op.shape) * share
        counts["instructions"] += times * lanes * (size / 8 if stride == 1 else 2)
        sectors = max((elements if is_atomic else lanes) * min(stride * size, SECTOR), SECTOR)
        counts["cached"] += times * sectors * (1 + is_atomic)
        limits = address.low * size, (address.high + 1) * size
        for writes in (False, True) if is_atomic else (op.name in _WRITES,):
            access = Access(address.pointer, writes, *limits, distinct * size, own * size)
            self.tally.accesses.append(access)
        if is_atomic and distinct:
            buffer = None if address.pointer is None else self.launch.arguments[address.pointer]
            room = buffer.size / size if isinstance(buffer, Buffer) and buffer.size else INF
            met = self.programs * times * elements / max(min(distinct, room), 1)
            self.tally.collisions = max(self.tally.collisions, met)

    def _make_tensor_descriptor(self, op: Operation, given: list[Value], _: float) -> Value:
        self.described[op.results[0]] = given[1:]
        return given[0]

    def _descriptor_load(self, op: Operation, given: list[Value], times: float) -> Value:
        """The tensor memory accelerator moves a block with no instructions."""
        shape, size = op.shapes[0], int(re.findall(r"x[a-z]+(\d+)", op.types)[0]) / 8
        sizes, starts = self.described.get(op.operands[0], ()), given[1 : 1 + len(shape)]
        spans = [each.span + n - 1 for each, n in zip(starts, shape, strict=True)]
        spans[: len(sizes)] = (min(span, e.high) for span, e in zip(spans, sizes, strict=False))
        moved = times * math.prod(shape) * size
        distinct = min(math.prod(spans) * size, moved * self.programs)
        self.tally.counts["cached"] += moved
        access = Access(given[0].pointer, "load" not in op.name, 0, INF, distinct, 0)
        self.tally.accesses.append(access)
        return Value()

    _descriptor_store = _descriptor_reduce = _descriptor_load

    def _dot(self, op: Operation, _: list[Value], times: float) -> Value:
        """A tile of less than 128 by 128 reads its operands more often, and so is slower."""
        left = op.types.partition("*")[0] + "".join(re.findall(r"lhs = (\w+)", op.text))
        named = (kind for types, kind in _DOT_TYPES.items() if re.search(types, left))
        kind = next(named, "tf32" if "tf32" in op.text else "float32")
        speed = min(math.prod(op.shape[-2:]) / 128**2, 1) ** 0.25
        flops = 2 * math.prod(op.shape) * op.shapes[0][-1] * (2 if kind == "float4" else 1)
        self.tally.counts[kind] += times * flops * (3 if "tf32x3" in op.text else 1) / speed
        return Value()

    _dot_scaled = _dot

    def _reduce(self, op: Operation, given: list[Value], times: float) -> Value:
        """Each thread combines its own elements, and then five times with others of its warp."""
        elements, axis = math.prod(op.shapes[0]), op.number("axis")
        shuffles = 5 * min(elements, self.launch.threads) * (op.shapes[0][axis] > 1)
        self.tally.counts["instructions"] += times * shuffles * len(given)
        combined = elements * (2 if op.name == "scan" else 1) + shuffles
        self.region(op.regions[0], (), [Value()] * 2 * len(given), times * combined)
        own = unknown(given)
        kept = own.strides[:axis] + own.strides[axis + 1 :]
        return own if op.name == "scan" else own._replace(strides=kept)

    _scan = _reduce

    def other(self, op: Operation, given: list[Value], times: float) -> Value:
        result, elements = self.result(op, given), math.prod(op.shape)
        for region in op.regions:
            self.region(region, (), (), times * elements)
        if op.name not in instructions.FREE:
            plain, special = instructions.of(op)
            is_address = op.shape and (result.mean is not None or op.name == "addptr")
            share = instructions.SHARED if is_address else 1
            kind = "float64" if op.types.endswith(("f64", "f64>")) else "instructions"
            self.tally.counts[kind] += times * elements * plain * share * (1 + (kind == "float64"))
            self.tally.counts["special"] += times * elements * special
        return result

    def result(self, op: Operation, given: list[Value]) -> Value:
        name = op.name
        if name == "constant":
            found = re.match(r" (?:dense<)?(-?\d+|true|false)>?(?: |$)", op.text)
            return (
                constant(int({"true": 1, "false": 0}.get(found[1], found[1]))) if found else Value()
            )
        if name in ("get_program_id", "get_num_programs"):
            length = self.launch.grid[axis := "xyz".index(op.text.split()[0])]
            index = Value(0, length - 1, (length - 1) / 2, frozenset({(axis, length)}))
            return index if name == "get_program_id" else constant(length)
        if name == "make_range":
            low, high = op.number("start"), op.number("end") - 1
            return Value(low, high, (low + high) / 2, strides=(1,))
        if name in _SAME:
            return given[0]
        if name in ("expand_dims", "trans", "reshape"):
            return given[0]._replace(strides=_rearranged(op, given[0].strides))
        if name == "cmpi":
            return values.compare(op.text.split(",")[0].strip(), *given)
        if name == "select":
            return values.select(*given)
        if name in ("andi", "ori", "xori") and re.search(r"i1>?$", op.types):
            return values.logic(name, *given)
        return values.BINARY[name](*given) if name in values.BINARY else unknown(given)


def _rearranged(op: Operation, strides: tuple[float, ...]) -> tuple[float, ...]:
    if not any(strides):
        return ()
    if op.name == "expand_dims":
        return (*strides[: (axis := op.number("axis"))], 0, *strides[axis:])
    if op.name == "trans":
        order = re.findall(r"\d+", re.findall(r"array<i32: (.*?)>", op.text)[0])
        return tuple(strides[int(each)] for each in order)
    return (min(filter(None, strides)),) * len(op.shape)
