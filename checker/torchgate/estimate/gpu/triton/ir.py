"""Parses the text of Triton's first IR, TTIR, without its locations."""

from __future__ import annotations

import re
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

# A parameter that only Inductor's kernels for flex attention have.
FLEX = "%arg_KV_NUM_BLKS"
_NAME = re.compile(r"%[\w.$#-]+")
_OPERATION = re.compile(r'(?:(%[^=]+?) = )?"?([\w.]+)"?(.*)')
_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_PARAMETER = re.compile(r"(%[\w.$-]+): ([^%]*)")
_SHAPE = re.compile(r"<((?:\d+x)+)")
_FUNCTION = re.compile(r'@("[^"]*"|[\w.$]+)')


@dataclass
class Block:
    label: str = ""
    arguments: list[str] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)


@dataclass
class Operation:
    # Without its dialect, such as `addi` or `load`.
    name: str
    results: list[str]
    operands: list[str]
    # All that follows its name, with its types last.
    text: str
    regions: list[list[Block]] = field(default_factory=list)

    @cached_property
    def types(self) -> str:
        return self.text.rpartition(" : ")[2]

    @cached_property
    def shapes(self) -> list[tuple[int, ...]]:
        return [tuple(map(int, each.split("x")[:-1])) for each in _SHAPE.findall(self.types)]

    @property
    def shape(self) -> tuple[int, ...]:
        """Of its result, or of what it stores."""
        return self.shapes[-1] if self.shapes else ()

    @property
    def function(self) -> str:
        """The one that it defines or calls."""
        return str(_FUNCTION.findall(self.text)[0])

    def number(self, attribute: str) -> int:
        return int(re.findall(rf"\b{attribute} = (-?\d+)", self.text)[0])

    def walk(self) -> Iterator[Operation]:
        yield self
        for block in (each for region in self.regions for each in region):
            yield from (inner for each in block.operations for inner in each.walk())


class Module:
    def __init__(self, text: str) -> None:
        self.text, self.root = text, Operation("", [], [], "", [[Block()]])
        opened = [self.root]
        for line in filter(None, map(str.strip, text.splitlines())):
            if line.startswith("^"):
                block = Block(re.split(r"[(:]", line)[0], _NAME.findall(line))
                region = opened[-1].regions[-1]
                region[:] = (*(e for e in region if e.operations), block)
                continue
            if line.startswith("}"):
                own = opened.pop()
                own.text += line[1:]
            elif found := _OPERATION.fullmatch(line):
                operands = _NAME.findall(_STRING.sub("", found[3]))
                own = Operation(found[2].rpartition(".")[2], _results(found[1]), operands, found[3])
                opened[-1].regions[-1][-1].operations.append(own)
            else:
                continue
            if line.endswith("{"):
                own.regions.append([Block()])
                opened.append(own)
        self.functions = {e.function: e for e in self.root.walk() if e.name == "func"}
        self.kernel = next(each for each in self.functions.values() if " public " in each.text)
        # Each parameter's name and type.
        self.parameters: list[tuple[str, str]] = _PARAMETER.findall(self.kernel.text)

    @cached_property
    def digest(self) -> int:
        """It stays the same when variables are renamed, or the file is moved."""
        numbers: dict[str, int] = {}
        text = re.sub(r"tt\.(assert|print) .*", "", self.text)
        text = _NAME.sub(lambda each: f"%{numbers.setdefault(each[0], len(numbers))}", text)
        return zlib.crc32(text.encode())

    @cached_property
    def steering(self) -> set[int]:
        """The numbers of the pointers to whole numbers from which a loop may get its length."""
        limits = [e.operands[1:4] for e in self.root.walk() if e.name == "for"]
        limits += (e.operands[:1] for e in self.root.walk() if e.name == "condition")
        own = self._behind([name for each in limits for name in each])
        return {number for number in own if "ptr<i" in self.parameters[number][1]}

    @cached_property
    def written(self) -> set[int]:
        """The numbers of the parameters from which the address of a store may come."""
        writing = (e for e in self.root.walk() if re.search("store|atomic", e.name))
        return self._behind([each.operands[0] for each in writing])

    def _behind(self, waiting: list[str]) -> set[int]:
        """Blocks use the same names again, so this may find more parameters than there are."""
        sources: dict[str, list[str]] = defaultdict(list)
        for each in self.root.walk():
            ends = (e for own in each.walk() if own.name == "yield" for e in own.operands)
            for result in each.results:
                sources[result] += [*each.operands, *ends] if each.regions else each.operands
            carried = each.operands[4 * (each.name == "for") :] * (each.name in ("for", "while"))
            for name, first in zip(carried[::2], carried[1::2], strict=False):
                sources[name].append(first)
        found = set()
        while waiting:
            found.add(name := waiting.pop())
            waiting += sources.pop(name, ())
        return {number for number, (name, _) in enumerate(self.parameters) if name in found}


@lru_cache(maxsize=1024)
def parsed(text: str) -> Module:
    return Module(text)


def _results(text: str | None) -> list[str]:
    """`%a:2` stands for `%a#0` and `%a#1`."""
    found: list[str] = []
    for name, _, count in (each.partition(":") for each in (text or "").split(", ") if each):
        found += [f"{name}#{n}" for n in range(int(count))] if count else [name]
    return found
