"""Reads Inductor's scheduler and its generated code, for the kernels and where they came from."""

from __future__ import annotations

import linecache
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from torchgate.worker.torch_api import names

_TRACED = re.compile(r'File "(.+)", line (\d+), in (?:torch_dynamo_resume_in_(\w+)_at_\d+|(\S+))')
_BUFFER = re.compile(r"\s*(buf\d+) = |.*\bout=(?:\w+\()?(buf\d+)")
# One of the nodes that Dynamo captured: its frames, innermost first, and its metadata.
Origin = tuple[list[tuple[str, int, str]], dict[str, Any]]


@dataclass
class Node:
    """One node of the schedule. Several parts may have been fused into it."""

    # The bytes that it reads and writes, or None if it is no generated kernel.
    moved: int | None
    # For each part, the buffers that it makes, and its origins in the graph's order.
    parts: list[tuple[list[str], list[Origin]]] = field(default_factory=list)


def nodes(lowering: Any) -> Iterator[Node]:
    for node in lowering.scheduler.nodes:
        generated = not (node.is_extern() or type(node).__name__.startswith("Nop"))
        yield Node(
            int(node.get_read_write_buffers_sizes()) if generated else None,
            [(list(p.get_buffer_names()), list(_origins(p.node))) for p in node.get_nodes()],
        )


def _origins(operation: Any) -> Iterator[Origin]:
    """A call of one op also lists the ops that made its inputs, which are left out."""
    main = getattr(operation, "origin_node", None) if hasattr(operation, "op_overload") else None
    for origin in [main] if main else sorted(operation.origins):
        places = reversed(_TRACED.findall(origin.meta.get("stack_trace") or ""))
        yield [(file, int(line), own or name) for file, line, own, name in places], origin.meta


def buffer_being_made() -> str:
    """By the line of generated code that is running."""
    for frame in _callers():
        if "assert_size_stride" in frame.f_globals:
            found = _BUFFER.match(linecache.getline(frame.f_code.co_filename, frame.f_lineno))
            return (found[1] or found[2]) if found else ""
    return ""


def in_captured_graph() -> bool:
    """Whether a backend such as aot_eager is running a graph one op at a time."""
    files = (frame.f_code.co_filename for frame in _callers())
    captured = any(
        f.startswith("<eval_with_key>") or f.endswith("fx/interpreter.py") for f in files
    )
    return captured and any(file.endswith(names.COMPILED_CALL.file) for file in files)


def _callers() -> Iterator[FrameType]:
    frame = sys._getframe().f_back
    while frame := frame and frame.f_back:
        yield frame
