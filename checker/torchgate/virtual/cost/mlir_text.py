"""Reads a kernel's body from MLIR text, as the compiler and TorchTPU store their own attention.

MLIR prints one operation a line, in its generic form or in each operation's own. Only what
`mosaic` needs is kept.
"""

from __future__ import annotations

import re
from typing import Any

from torchgate.virtual.cost.mlir import Operation, Region, Type, Value, affine_axes

_OPERATION = re.compile(r'(?:(%[^=]*) = )?"?(?:stable_mosaic\.)?([\w.]+)"?(.*)')
_NAME = re.compile(r"%[\w.]+")
_ARGUMENT = re.compile(r"(%[\w.]+): ([^,)]*)")
_SHAPED = re.compile(r"(vector|memref)<((?:\d+x)*)[a-zA-Z]+(\d*)")
_INTEGER = re.compile(r"\b(value|predicate|scalar_prefetch) = (-?\d+) : i")
_INDEX_MAP = re.compile(r"transform_indices = (?:@(\w+)|(affine_map<.*?\)>))|\{\}")
_PREDICATES = ["eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"]


def read_text(text: str) -> Operation:
    top = Operation("", regions=[Region()])
    open_operations = [top]
    values: dict[str, Value] = {}
    for line in map(str.strip, text.splitlines()):
        parent = open_operations[-1]
        if line.startswith("^"):
            _define_arguments(line, parent.regions[-1], values)
        elif line.startswith("}"):
            if line.endswith("{"):
                parent.regions.append(Region())
            else:
                open_operations.pop().attributes.update(_attributes(line))
        elif match := _OPERATION.match(line):
            operation = _operation(match[1] or "", match[2], match[3], values)
            parent.regions[-1].operations.append(operation)
            if operation.regions:
                open_operations.append(operation)
    return top.regions[0].operations[0]


def _operation(results: str, name: str, rest: str, values: dict[str, Value]) -> Operation:
    operation = Operation(name, _attributes(rest))
    if rest.endswith("{"):
        operation.regions = [Region()]
    if name == "func.func":
        _define_arguments(rest, operation.regions[0], values)
        return operation
    operands = _NAME.findall(rest)
    if name == "scf.for" and rest.startswith(" "):
        # Its own form names the counter before the bounds.
        values[operands.pop(0)] = Value()
    elif name == "arith.cmpi" and (word := rest.partition(",")[0].strip()) in _PREDICATES:
        operation.attributes["predicate"] = _PREDICATES.index(word)
    elif name == "arith.constant" and (number := re.match(r" (-?\d+) : i", rest)):
        operation.attributes["value"] = int(number[1])
    operation.operands = [values.get(operand) or Value() for operand in operands]
    for result in _NAME.findall(results):
        # In either form, the last type on the line is the result's.
        values[result] = Value(_type(re.split(r" : | -> | to | into |, ", rest)[-1]))
        operation.results.append(values[result])
    return operation


def _define_arguments(text: str, region: Region, values: dict[str, Value]) -> None:
    for name, spelling in _ARGUMENT.findall(text):
        values[name] = Value(_type(spelling))
        region.arguments.append(values[name])


def _type(text: str) -> Type:
    if not (shaped := _SHAPED.search(text)):
        return Type()
    dims = tuple(map(int, shaped[2].split("x")[:-1]))
    return Type(int(shaped[3] or 64), dims, vector=shaped[1] == "vector")


def _attributes(text: str) -> dict[str, Any]:
    found: dict[str, Any] = {name: int(value) for name, value in _INTEGER.findall(text)}
    if symbol := re.search(r'^ (?:private )?@(\w+)|sym_name = "(\w+)"', text):
        found["sym_name"] = symbol[1] or symbol[2]
    if grid := re.search(r"iteration_bounds = array<i64:([^>]*)>", text):
        found["iteration_bounds"] = [int(bound) for bound in grid[1].split(",")]
    if "contract_precision<fp32>" in text:
        found["precision"] = "fp32"
    if windows := text.partition("window_params = ")[2]:
        found["window_params"] = [
            {"transform_indices": function or affine_axes(affine)}
            for function, affine in _INDEX_MAP.findall(windows)
        ]
    return found
