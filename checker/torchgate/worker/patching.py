"""Puts a probe's hook around one of torch's functions."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch


def shielded(function: Callable[..., Any], from_dynamo: bool) -> Any:
    return torch.compiler.disable(function) if from_dynamo else function


def wrap(
    cleanup: ExitStack,
    owner: Any,
    name: str,
    around: Callable[..., Any],
    from_dynamo: bool = False,
) -> None:
    """Until `cleanup` closes, calls to `owner.name` go to `around(original, ...)`.

    Threads may finish in any order, so a wrapper that is no longer outermost only steps aside.
    """
    original, inherited = getattr(owner, name), name not in vars(owner)
    active = True

    def hook(*arguments: Any, **keywords: Any) -> Any:
        if active:
            return around(original, *arguments, **keywords)
        return original(*arguments, **keywords)

    wrapper = shielded(hook, from_dynamo)

    @cleanup.callback
    def restore() -> None:
        nonlocal active
        active = False
        if vars(owner).get(name) is wrapper:
            delattr(owner, name) if inherited else setattr(owner, name, original)

    setattr(owner, name, wrapper)
