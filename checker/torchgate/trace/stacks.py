"""Where in the user's code something happened."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from torchgate.model.snapshot import Location
from torchgate.model.units import amount

Frame = tuple[str, int, str]  # file, line, function
Stack = tuple[Frame, ...]  # the user's frames, innermost first
# Gives a frame's file as it is shown, and its source.
Locate = Callable[[Frame], Location]

MAX_DEPTH = 8
# In place of a module's name, for the ops of an optimizer's update.
OPTIMIZER = "the optimizer"


class Detailed(tuple[Frame, ...]):
    """A stack that also knows the library's line and the module under the user's own line.

    Equal ones are one object, which keeps them fast as keys.
    """

    library: Frame | None
    module: str
    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        """One with only a library's line is not `()`."""
        return self is other

    def __ne__(self, other: object) -> bool:
        return self is not other

    def __reduce__(self) -> Any:
        return detailed, ((*self,), self.library, self.module)


@cache
def detailed(own: Stack, library: Frame | None, module: str) -> Stack:
    if not (library or module):
        return own
    stack = Detailed(own)
    stack.library, stack.module = library, module
    return stack


def details(stack: Stack) -> tuple[Frame | None, str]:
    return (stack.library, stack.module) if isinstance(stack, Detailed) else (None, "")


def locations(stack: Stack, most: int, locate: Locate) -> tuple[Location, ...]:
    """So many of the user's lines, and then the library's."""
    unique = map(locate, list({frame[:2]: frame for frame in stack}.values())[:most])
    own = (replace(at, note="called from") if n else at for n, at in enumerate(unique))
    return (*own, *map(locate, filter(None, details(stack)[:1])))


def largest(held: Mapping[Stack, int], locate: Locate, most: int = 5) -> tuple[Location, ...]:
    """The lines that hold the most bytes."""
    by_line: Counter[Frame] = Counter()
    for stack, size in held.items():
        by_line.update(dict.fromkeys(stack[:1], size))
    return tuple(
        replace(locate(frame), note=f"{amount(size, 'bytes')} allocated at")
        for frame, size in (+by_line).most_common(most)
    )
