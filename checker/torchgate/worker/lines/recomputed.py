"""The stack of an op that a backward pass runs again, as under `checkpoint`."""

from __future__ import annotations

from types import FrameType

import torch

from torchgate.trace.stacks import MAX_DEPTH, OPTIMIZER, Stack, detailed, details
from torchgate.worker.lines import frames
from torchgate.worker.torch_api.names import RUN_BACKWARD

# By the user's lines of a forward op: the modules that they have run in.
Modules = dict[Stack, set[str]]


def stack_of(frame: FrameType, forward: Stack, seen: Modules) -> Stack | None:
    """None for an ordinary backward op. `forward` is the stack of the running node's forward op."""
    inner = frames.user_stack(frame, until=RUN_BACKWARD.name)
    in_module = details(inner)[1] not in ("", OPTIMIZER)
    if not (in_module or (inner and torch.is_grad_enabled())):
        return None
    file, lines = _outermost_function(frame)
    depths = (n + 1 for n, each in enumerate(forward) if each[0] == file and each[1] in lines)
    callers = forward[max(depths, default=0) :]
    own, (library, module) = (*inner, *callers)[:MAX_DEPTH], details(inner)
    # A method that is recomputed has no module's call above it.
    near = details(forward)[1]
    around = (each for each in seen.get(own, ()) if _path(near).startswith(_path(each)))
    return detailed(own, library, module or max(around, key=_path, default=""))


def _path(label: str) -> str:
    return "".join(f"{part}." for part in label.rpartition(" (")[0].split(".") if part)


def _outermost_function(frame: FrameType | None) -> tuple[str, set[int | None]]:
    """The file and the lines of the first of the user's functions that is being run again."""
    code = None
    while frame and frame.f_code.co_name != RUN_BACKWARD.name:
        code = frame.f_code if frames.is_user(frame.f_code.co_filename) else code
        frame = frame.f_back
    return (code.co_filename, {line for _, _, line in code.co_lines()}) if code else ("", set())
