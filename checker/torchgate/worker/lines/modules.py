"""Names the `nn.Module` that is running. Repeated layers share one name."""

from __future__ import annotations

import re
import weakref
from types import FrameType
from typing import Any

OPTIMIZER = "the optimizer"
# Its locals never change, so reading them keeps no tensor alive for longer.
CALL = "_wrapped_call_impl"
_TRACED_ROOT = re.compile(r"^[LG]\['\w+'\]|\._modules|\b_orig_mod\b|['\]]")

# For each outermost module, the paths of those inside it.
_paths: dict[int, dict[int, str]] = {}


def label(path: str, kind: str) -> str:
    parts = ("*" if part.isdigit() else part for part in path.split(".") if part)
    return f"{joined} ({kind})" if (joined := ".".join(parts)) else kind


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
    path, kind = list(stack.values())[-1]
    name = str(getattr(kind, "__name__", kind)).rpartition(".")[2]
    return label(_TRACED_ROOT.sub("", path).replace("[", "."), name)


def _paths_in(root: Any) -> dict[int, str]:
    if id(root) not in _paths:
        named = root.named_modules()
        _paths[id(root)] = {id(each): path.replace("_orig_mod", "") for path, each in named}
        weakref.finalize(root, _paths.pop, id(root), None)
    return _paths[id(root)]
