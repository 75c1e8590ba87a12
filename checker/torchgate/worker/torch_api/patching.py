"""Puts a probe's hook around one of torch's functions."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch

_interceptors: dict[Any, list[Callable[..., Any]]] = {}
_libraries: dict[Any, Any] = {}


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


def allow_swapping(cleanup: ExitStack) -> None:
    """`Module.to` swaps subclass parameters, but refuses any that a probe refers to weakly."""
    cleanup.callback(setattr, torch.utils, "weakref", getattr(torch.utils, "weakref", None))
    torch.utils.weakref = SimpleNamespace(getweakrefs=lambda tensor: [])


def intercept(cleanup: ExitStack, op: Any, around: Callable[..., Any]) -> None:
    """Until `cleanup` closes, every call of one op goes to `around(original, ...)`.

    Unlike a dispatch mode, this sees calls from inside kernels, and costs other ops nothing.
    """
    key = torch._C.DispatchKey.BackendSelect
    if op not in _interceptors:
        library = torch.library.Library(op.namespace, "IMPL")
        below = torch._C._dispatch_keyset_full_after(key)

        def kernel(keys: Any, *arguments: Any, **keywords: Any) -> Any:
            call = partial(op.redispatch, keys & below)
            for each in _interceptors.get(op, ()):
                call = partial(each, call)
            return call(*arguments, **keywords)

        library.impl(op, shielded(kernel, True), key.name, with_keyset=True)
        _interceptors[op], _libraries[op] = [], library
    _interceptors[op].append(around)

    @cleanup.callback
    def remove() -> None:
        _interceptors[op].remove(around)
        if not _interceptors[op]:
            del _interceptors[op]
            _libraries.pop(op)._destroy()
