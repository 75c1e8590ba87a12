"""`torchgate.kernel_cost`: functions that give the cost of an op or a kernel."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, get_args

from torchgate.estimate.gpu.kernels import Precision
from torchgate.model.chips import KernelCost
from torchgate.model.names import matches_glob

Function = TypeVar("Function", bound=Callable[..., Mapping[str, Any]])
_KEYS = ("flops", "bytes", "time", "precision")
_functions: dict[str, Callable[..., Mapping[str, Any]]] = {}


def kernel_cost(name: str) -> Callable[[Function], Function]:
    """Declare the cost of the custom ops or kernels whose name matches a glob.

    The function's parameters are filled in by name, from the op's or the kernel's arguments. It
    returns a dict with any of `flops`, `bytes`, `time` in seconds, and `precision`.
    """
    if not isinstance(name, str):
        raise TypeError('kernel_cost takes a name, as in @kernel_cost("mylib::scan")')

    def declare(function: Function) -> Function:
        _functions[name] = function
        return function

    return declare


def is_declared(name: str) -> bool:
    return any(matches_glob(name, pattern) for pattern in _functions)


def declared(name: str, arguments: Mapping[str, Any]) -> KernelCost | str | None:
    """Text says why the user's function gave no cost."""
    if (pattern := next((e for e in reversed(_functions) if matches_glob(name, e)), None)) is None:
        return None
    try:
        wanted = inspect.signature(function := _functions[pattern]).parameters
        takes_all = any(each.kind is each.VAR_KEYWORD for each in wanted.values())
        found = function(**{k: v for k, v in arguments.items() if takes_all or k in wanted})
        if not found or found.keys() - _KEYS:
            raise ValueError(f"it must return a dict with some of {', '.join(_KEYS)}")
        if (precision := found.get("precision", "")) not in ("", *get_args(Precision)):
            raise ValueError(f"the precisions are {', '.join(get_args(Precision))}")
        flops, moved = (repr(float(found[key])) if key in found else "" for key in _KEYS[:2])
        return KernelCost(pattern, flops, moved, max(float(found.get("time", 0)), 0), precision)
    except Exception as error:
        given = ", ".join(arguments)
        return f"Its kernel_cost raised {type(error).__name__}: {error}. It can take {given}."
