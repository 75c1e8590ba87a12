"""Leads from a compiled instruction back to the op that made it.

The compiler sees each instruction named only by its ordinal, as "#123", so that one compiled
program serves every run. The names and stacks that this run gave them are kept here.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

Frame = tuple[str, int, str]  # file, line, function

LABEL_PREFIX = "torchgate_"
_LABEL = re.compile(rf"(?:^|/){LABEL_PREFIX}(\d+)")
_ORDINAL = re.compile(r"#(\d+)")


@dataclass(frozen=True)
class Origin:
    op_name: str  # as the front end wrote it
    stack: tuple[Frame, ...]  # innermost first, libraries included

    @property
    def label(self) -> int | None:
        """The number given to the innermost `labels.label` around the op."""
        found = _LABEL.findall(self.op_name)
        return int(found[-1]) if found else None


class Origins:
    def __init__(
        self,
        frames: Sequence[tuple[int, str, int, str]],
        instructions: Sequence[tuple[str, int]],
    ) -> None:
        self._frames = frames  # each starts with its caller's number, counted from 1
        self._instructions = instructions

    def __len__(self) -> int:
        return len(self._instructions)

    def __getitem__(self, ordinal: int) -> Origin:
        op_name, number = self._instructions[ordinal]
        stack = []
        while number:
            number, file, line, function = self._frames[number - 1]
            if number and _replays_a_node(self._frames[number - 1]):
                line -= 1
            stack.append((file, line, function))
        return Origin(op_name, tuple(stack))

    def of(self, op_name: str) -> Origin | None:
        """The origin for an `op_name` in the optimized program, or None if it names none."""
        # Inlining a call puts the caller's name before the instruction's own.
        ordinals = [n for n in map(int, _ORDINAL.findall(op_name)) if n < len(self)]
        found = [self[ordinal] for ordinal in reversed(ordinals)]
        known = (origin for origin in found if origin.stack or origin.label is not None)
        return next(known, found[0] if found else None)


def _replays_a_node(caller: tuple[int, str, int, str]) -> bool:
    """TorchTPU gives a compiled op a function that starts on its line, and reports the next."""
    _, file, _, function = caller
    return function == "run_node" and file.endswith("torch_tpu/_internal/export/export.py")
