"""Estimates the cost of a graph from its HLO text."""

from __future__ import annotations

import hashlib
import math
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from torchgate.model.hlo import ARRAY, INSTRUCTION, NAME, arrays_in, numbers_in

_METADATA = re.compile(r", metadata=\{.*")
_COLLECTIVE = re.compile(
    r"(all-reduce|all-gather|all-to-all|reduce-scatter|collective-permute|collective-broadcast)"
    r"(-start)?"
)
_VIEWS = {"reshape", "transpose", "broadcast", "bitcast", "copy"}
_FREE = {"parameter", "constant", "tuple", "get-tuple-element", "reshape", "broadcast", "bitcast"}


@dataclass
class Graph:
    # torch_xla's own hash covers the compiler's flags, which name a temporary folder.
    digest: str = ""
    flops: Counter[str] = field(default_factory=Counter)
    # FLOPs by how each matmul is computed from the inputs, which is the same in any graph.
    matmuls: Counter[int] = field(default_factory=Counter)
    size: int = 0
    outputs: list[int] = field(default_factory=list)
    # A view keeps its base alive, so both are outputs. They count once, as views are spelling.
    output_bytes: int = 0
    constants: Counter[float] = field(default_factory=Counter)
    # The collectives that the program asked for, before the compiler adds or removes any.
    traced_collectives: int = 0
    # Known only from the compiler's dump.
    aliased: list[int] | None = None
    collectives: int | None = None
    memory: int | None = None


def read_traced(lines: Iterable[str]) -> Graph:
    """Read a graph before optimization, which is where its dtypes still show.

    Instructions with the same operation and operands count once, as the compiler merges them.
    """
    graph = Graph()
    numbers: dict[str, str] = {}
    values: dict[int, str] = {}
    bases: dict[str, str] = {}
    recipes: dict[str, int] = {}
    entry = False
    digest = hashlib.sha256()
    for line in lines:
        match = INSTRUCTION.match(line)
        if not match:
            if line.rstrip().endswith("{"):
                entry = line.startswith("ENTRY")
                numbers, values, bases = {}, {}, {}
            continue
        root, name, shape, opcode, rest = match.groups()
        rest = _METADATA.sub("", rest)
        operands = NAME.sub(lambda m, known=numbers: known.get(m[0], _stem(m[0])), rest)  # type: ignore[misc]
        key = hash((shape, opcode, operands))
        digest.update(f"{shape} {opcode} {operands}".encode())
        if key not in values:
            values[key] = f"#{len(values)}"
            made_of = re.sub(r"#\d+", lambda m: str(recipes.get(m[0])), operands)
            recipes[values[key]] = hash((shape, opcode, "" if opcode == "parameter" else made_of))
            graph.size += entry and opcode not in _FREE
            graph.traced_collectives += bool(_COLLECTIVE.fullmatch(opcode))
            if opcode in ("dot", "convolution"):
                dtype, flops = _flops(opcode, shape, rest)
                graph.flops[dtype] += flops
                graph.matmuls[recipes[values[key]]] += flops
        if opcode == "constant":
            with suppress(ValueError):
                graph.constants[float(rest.partition(")")[0])] += 1
        numbers[f"%{name}"] = values[key]
        inputs = re.findall(r"#\d+", operands) if opcode in _VIEWS or root else []
        if opcode in _VIEWS and _sizes(shape)[:1] == _sizes(rest)[:1]:
            bases[values[key]] = bases.get(inputs[0], inputs[0])
        if root and entry:
            graph.outputs = _sizes(shape)
            pairs = zip(inputs, graph.outputs, strict=False)
            graph.output_bytes = sum({bases.get(n, n): size for n, size in pairs}.values())
    graph.digest = digest.hexdigest()[:12]
    return graph


def read_compiled(graph: Graph, lines: Iterable[str]) -> None:
    """Add what only the optimized graph shows: buffer reuse and the partitioner's collectives."""
    graph.aliased = []
    graph.collectives = 0
    for line in lines:
        if line.startswith("HloModule"):
            indices = re.findall(r"\{(\d*)\}: \(\d+, \{[\d,]*\}, (?:may|must)-alias\)", line)
            graph.aliased = [graph.outputs[int(index or 0)] for index in indices]
        elif (match := INSTRUCTION.match(line)) and _COLLECTIVE.fullmatch(match[4]):
            graph.collectives += 1


def _stem(name: str) -> str:
    return name.rpartition(".")[0] or name


def _sizes(text: str) -> list[int]:
    return [array.size for array in arrays_in(text) if array.bits]


def _flops(opcode: str, shape: str, rest: str) -> tuple[str, int]:
    (dtype, left), (_, right) = ARRAY.findall(rest)[:2]
    outputs = math.prod(numbers_in(ARRAY.findall(shape)[0][1]))
    if opcode == "dot":
        contracted = re.search(r"lhs_contracting_dims=\{([\d,]*)\}", rest)
        axes = numbers_in(contracted[1]) if contracted else []
        return dtype, 2 * outputs * math.prod(numbers_in(left)[axis] for axis in axes)
    labels = re.findall(r"dim_labels=\w+_(\w+)->", rest)[0]
    kernel = math.prod(
        n for n, label in zip(numbers_in(right), labels, strict=True) if label != "o"
    )
    # A transposed convolution spreads its input with zeros, which cost nothing.
    dilation = re.search(r"lhs_dilate=([\dx]+)", rest)
    return dtype, 2 * outputs * kernel // (math.prod(numbers_in(dilation[1])) if dilation else 1)
