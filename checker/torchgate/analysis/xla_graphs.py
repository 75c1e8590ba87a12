"""The cost of one of torch_xla's graphs, from its HLO."""

from __future__ import annotations

import hashlib
import math
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

from torchgate.estimate.tpu.arithmetic import matmul_sizes
from torchgate.model.hlo import NAME, Instruction, Module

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


def traced(module: Module) -> Graph:
    """Of a graph before optimization, which is where its dtypes still show.

    Instructions with the same operation and operands count once, as the compiler merges them.
    """
    graph, digest = Graph(), hashlib.sha256()
    # For each instruction: the number that equal ones share, and a hash of how it is computed.
    numbers: dict[Instruction, int] = {}
    recipes: dict[Instruction, int] = {}
    for computation in module.computations:
        known: dict[object, int] = {}
        for each in computation.instructions:
            options = NAME.sub(
                lambda name: name[0].rpartition(".")[0], _METADATA.sub("", each.attributes)
            )
            own = each.opcode, each.arrays, options
            key = *own, each.literal, tuple(numbers[operand] for operand in each.operands)
            made_of = each.literal * (each.opcode != "parameter"), *map(recipes.get, each.operands)
            recipes[each] = hash((own, made_of))
            digest.update(repr(key).encode())
            if key not in known:
                _count(graph, each, recipes[each], computation is module.entry)
            numbers[each] = known.setdefault(key, len(known))
            if each.opcode == "constant":
                with suppress(ValueError):
                    graph.constants[float(each.literal)] += 1
    root = module.entry.root
    graph.outputs = [array.size for array in root.arrays if array.bits]
    results = zip(root.operands, graph.outputs, strict=False)
    graph.output_bytes = sum({numbers[_base(each)]: size for each, size in results}.values())
    graph.digest = digest.hexdigest()[:12]
    return graph


def add_compiled(graph: Graph, module: Module) -> None:
    """What only the optimized graph shows: buffer reuse and the partitioner's collectives."""
    indices = re.findall(r"\{(\d*)\}: \(\d+, \{[\d,]*\}, (?:may|must)-alias\)", module.header)
    graph.aliased = [graph.outputs[int(index or 0)] for index in indices]
    every = (each for computation in module.computations for each in computation.instructions)
    graph.collectives = sum(bool(_COLLECTIVE.fullmatch(each.opcode)) for each in every)


def _count(graph: Graph, instruction: Instruction, recipe: int, in_entry: bool) -> None:
    graph.size += in_entry and instruction.opcode not in _FREE
    graph.traced_collectives += bool(_COLLECTIVE.fullmatch(instruction.opcode))
    if instruction.opcode in ("dot", "convolution"):
        flops = round(2 * math.prod(matmul_sizes(instruction)))
        graph.flops[instruction.operands[0].arrays[0].dtype] += flops
        graph.matmuls[recipe] += flops


def _base(value: Instruction) -> Instruction:
    while value.opcode in _VIEWS and value.arrays[0].size == value.operands[0].arrays[0].size:
        value = value.operands[0]
    return value
