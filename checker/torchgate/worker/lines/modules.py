"""Names the `nn.Module` that is running. Repeated layers share one name."""

from __future__ import annotations

import re
import weakref
from types import FrameType
from typing import Any

from torchgate.worker.torch_api.names import CHILD_MODULES, WRAPPED_MODULE

# How Dynamo reaches the outermost module, as in L['args'][0] or G['model'].
_TRACED_ROOT = re.compile(r"^[LG]\['\w+'\](\[\d+\])?")

# For each outermost module, the paths of those inside it.
_paths: dict[int, dict[int, str]] = {}


def label(path: str, kind: str) -> str:
    return f"{path} ({kind})" if path else kind


def running(calls: list[FrameType]) -> str:
    """`calls` are the frames of the modules' calls, innermost first."""
    inner, outer = (frame.f_locals.get("self") for frame in (calls[0], calls[-1]))
    if inner is None or not hasattr(outer, "named_modules"):
        return ""
    return label(_paths_in(outer).get(id(inner), ""), type(inner).__name__)


def traced(meta: dict[str, Any]) -> str:
    """The module of a node in a graph that Dynamo captured."""
    stack = meta.get("nn_module_stack") or meta.get("fwd_nn_module_stack")
    if not stack:
        return ""
    called = [(_parts(path), _name(kind)) for path, kind in stack.values()]
    sequences = [parts for parts, kind in called if kind == "Sequential"]
    parts, kind = called[-1]
    shown = (
        "*" if part.isdigit() and parts[:n] not in sequences else part
        for n, part in enumerate(parts)
    )
    return label(".".join(shown), kind)


def _parts(path: str) -> list[str]:
    words = re.findall(r"\w+", _TRACED_ROOT.sub("", path))
    return [word for word in words if word not in (*WRAPPED_MODULE, CHILD_MODULES)]


def _name(kind: object) -> str:
    return str(getattr(kind, "__name__", kind)).rpartition(".")[2]


def _paths_in(root: Any) -> dict[int, str]:
    """A layer that is called by itself, as when it is recomputed, keeps its model's paths."""
    if id(root) not in _paths:
        known = next((each for each in _paths.values() if each.get(id(root))), {})
        _paths[id(root)] = known
        if not known:
            _add_paths(root, (), known)
        weakref.finalize(root, _paths.pop, id(root), None)
    return _paths[id(root)]


def _add_paths(module: Any, path: tuple[str, ...], paths: dict[int, str]) -> None:
    paths[id(module)] = ".".join(path)
    numbered = _holds_repeated_layers(module)
    for name, child in module.named_children():
        part = () if name in WRAPPED_MODULE else ("*" if numbered and name.isdigit() else name,)
        if id(child) not in paths:
            _add_paths(child, (*path, *part), paths)


def _holds_repeated_layers(module: Any) -> bool:
    """A Sequential's children keep their numbers, unless they are blocks of one make."""
    if not any(kind.__name__ == "Sequential" for kind in type(module).__mro__):
        return True
    makes = [tuple(map(type, child.modules())) for child in module.children()]
    return len(makes) > 1 and len(set(makes)) == 1 and len(makes[0]) > 1
