"""Lets one probe fail, as when a private torch API is gone, while the others carry on."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, TypeVar

T = TypeVar("T")


class Guard:
    def __init__(self) -> None:
        self.unavailable: dict[str, str] = {}

    def __call__(self, probe: str, action: Callable[..., T], *arguments: Any) -> T | None:
        """Run part of a probe, unless an earlier part failed."""
        if probe not in self.unavailable:
            try:
                return action(*arguments)
            except Exception as error:
                self.unavailable[probe] = f"{type(error).__name__}: {error}"[:300]
        return None

    def works(self, probe: str) -> bool:
        return probe not in self.unavailable


def unchanged(function: T) -> T:
    return function


def wrap(
    cleanup: ExitStack,
    owner: Any,
    name: str,
    around: Callable[..., Any],
    shield: Callable[[Any], Any] = unchanged,
) -> None:
    """Until `cleanup` closes, calls to `owner.name` go to `around(original, ...)`.

    Threads may finish in any order, so a wrapper that is no longer outermost only steps aside.
    """
    original, inherited = getattr(owner, name), name not in vars(owner)
    active = True

    @shield
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        if active:
            return around(original, *arguments, **keywords)
        return original(*arguments, **keywords)

    @cleanup.callback
    def restore() -> None:
        nonlocal active
        active = False
        if vars(owner).get(name) is wrapper:
            delattr(owner, name) if inherited else setattr(owner, name, original)

    setattr(owner, name, wrapper)
