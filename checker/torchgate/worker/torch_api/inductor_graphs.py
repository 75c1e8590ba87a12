"""Reads Inductor's scheduler and its generated code, for the kernels and where they came from."""

from __future__ import annotations

import linecache
import re
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from torchgate.worker.torch_api import names

_TRACED = re.compile(r'File "(.+)", line (\d+), in (?:torch_dynamo_resume_in_(\w+)_at_\d+|(\S+))')
_BUFFER = re.compile(r"\s*(buf\d+) = |.*\bout=(?:\w+\()?(buf\d+)")
_ASSIGNED = re.compile(r"\s*(\w+)(?:: .*?)? = ")
# In the globals of a graph's code: a weak reference to the graph.
_GRAPH = "torchgate_graph"
# Of one of the nodes that Dynamo captured.
Meta = dict[str, Any]


@dataclass
class Node:
    """One node of the schedule. Several parts may have been fused into it."""

    # The bytes that it reads and writes, or None if it is no generated kernel.
    moved: int | None
    # For each part, the buffers that it makes, and its origins in the graph's order.
    parts: list[tuple[list[str], list[Meta]]] = field(default_factory=list)


def nodes(lowering: Any) -> Iterator[Node]:
    for node in lowering.scheduler.nodes:
        generated = not (node.is_extern() or type(node).__name__.startswith("Nop"))
        yield Node(
            int(node.get_read_write_buffers_sizes()) if generated else None,
            [(list(p.get_buffer_names()), list(_origins(p.node))) for p in node.get_nodes()],
        )


def _origins(operation: Any) -> Iterator[Meta]:
    """A call of one op also lists the ops that made its inputs, which are left out."""
    main = getattr(operation, "origin_node", None) if hasattr(operation, "op_overload") else None
    return (origin.meta for origin in ([main] if main else sorted(operation.origins)))


def frames_of(meta: Meta) -> list[tuple[str, int, str]]:
    """Innermost first."""
    places = reversed(_TRACED.findall(meta.get("stack_trace") or ""))
    return [(file, int(line), own or name) for file, line, own, name in places]


def buffer_being_made(frame: FrameType | None) -> str:
    """By the line of generated code that is running."""
    while frame and "assert_size_stride" not in frame.f_globals:
        frame = frame.f_back
    found = frame and _BUFFER.match(linecache.getline(frame.f_code.co_filename, frame.f_lineno))
    return (found[1] or found[2]) if found else ""


def link_code_to_graph(recompile: Callable[[Any], Any], module: Any) -> Any:
    code = recompile(module)
    type(module).forward.__globals__[_GRAPH] = weakref.ref(module.graph)
    return code


def captured_node(frame: FrameType | None) -> Meta | None:
    """The node that a backend such as aot_eager is running, if it runs a graph one op at a time."""
    while frame and not frame.f_code.co_filename.startswith("<eval_with_key>"):
        if names.RUN_NODE.has(frame.f_code):
            return dict(frame.f_locals["n"].meta)
        frame = frame.f_back
    if frame is None:
        return None
    graph = frame.f_globals.get(_GRAPH, lambda: None)()
    name = _ASSIGNED.match(
        linecache.getline(frame.f_code.co_filename, frame.f_lineno, frame.f_globals)
    )
    return (
        next((dict(e.meta) for e in graph.nodes if e.name == name[1]), {}) if graph and name else {}
    )
