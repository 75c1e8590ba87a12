"""Finds the lines behind an op, also in a backward pass and in compiled code."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from threading import get_ident, main_thread
from types import FrameType
from typing import NamedTuple

from torchgate.trace.stacks import MAX_DEPTH, Stack, detailed, details
from torchgate.worker.lines import frames, modules, recomputed
from torchgate.worker.torch_api import inductor_graphs, names

_CALLS = names.COMPILED_CALL.name, names.UNCOMPILED_CALL.name


class Place(NamedTuple):
    """The flags are those of a trace's op."""

    stack: Stack = ()
    compiled: bool = False
    in_generated_code: bool = False
    in_captured_graph: bool = False


class Places:
    def __init__(self) -> None:
        self.known: dict[Place, Place] = {}
        self.modules: recomputed.Modules = defaultdict(set)
        # For each of Inductor's graphs that is running: its buffers' lines, and its callers.
        self.running: list[tuple[Mapping[str, Stack], Stack]] = []

    def at(self, frame: FrameType | None, forward: Place | None) -> Place:
        """`forward` is the place of the forward op, if a backward op is running."""
        if self.running:
            buffers, callers = self.running[-1]
            own = buffers.get(inductor_graphs.buffer_being_made(frame), ())
            return Place(joined(own, callers), True, True)
        if forward:
            again = frame and recomputed.stack_of(frame, forward.stack, self.modules)
            stack, compiled = forward.stack if again is None else again, forward.compiled
        else:
            stack = frames.user_stack(frame)
            if not stack and get_ident() != main_thread().ident:
                # A library's thread, such as one that loads weights, gets the main thread's line.
                frame = sys._current_frames().pop(main_thread().ident or 0, None)
                stack = frames.user_stack(frame)
            compiled = _under_compile(frame)
        place = Place(stack, compiled)
        if compiled and (meta := inductor_graphs.captured_node(frame)) is not None:
            traced = frames.keep_user(inductor_graphs.frames_of(meta), modules.traced(meta))
            place = Place(joined(traced, frames.user_stack(frame)), True, False, True)
        if place not in self.known:
            self.modules[(*place.stack,)].add(details(place.stack)[1])
        return self.known.setdefault(place, place)


@cache
def joined(traced: Stack, callers: Stack) -> Stack:
    """Dynamo's rewritten frame of the compiled function itself is among the callers."""
    inside = {(file, function) for file, _, function in traced}
    outer = (frame for frame in callers if (frame[0], frame[2]) not in inside)
    return detailed((*traced, *outer)[:MAX_DEPTH], *details(callers if traced == () else traced))


def _under_compile(frame: FrameType | None) -> bool:
    """Compiled graphs and torchgate's hooks are hidden from Dynamo too, and yet are under it."""
    callee = ""
    while frame is not None:
        code = frame.f_code
        if code.co_name in _CALLS and code.co_filename.endswith(names.COMPILED_CALL.file):
            is_hidden = callee.startswith(frames.OWN) or names.GRAPH_RUNNERS.search(callee)
            if (compiled := names.COMPILED_CALL.has(code)) or not is_hidden:
                return compiled
        callee, frame = code.co_filename, frame.f_back
    return False
