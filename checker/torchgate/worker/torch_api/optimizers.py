"""Finds which of a torch optimizer's tensors stay on the host when its parameters do not."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch

from torchgate.worker.torch_api import names

_FOLDER = os.path.join(os.path.dirname(torch.__file__), "optim", "")


def is_inside(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_FOLDER)


def is_wrapped() -> bool:
    """Whether one optimizer's step is running inside another's."""
    depth, frame = 0, sys._getframe().f_back
    while frame:
        depth += names.OPTIMIZER_STEP.has(frame.f_code)
        frame = frame.f_back
    return depth > 1


def running(caller: FrameType) -> Any:
    """The optimizer that a frame of torch.optim works for, itself or as its scheduler, or None."""
    frame: FrameType | None = caller if is_inside(caller) else None
    while frame:
        code = frame.f_code
        if names.OPTIMIZER_STEP.has(code) or (is_inside(frame) and "scheduler" in code.co_filename):
            owner = frame.f_locals.get("self")
            if isinstance(found := getattr(owner, "optimizer", owner), torch.optim.Optimizer):
                return found
        frame = frame.f_back
    return None


def host_state(optimizer: Any) -> Iterator[Any]:
    """Its step counts, and options such as a learning rate that is a tensor."""
    for group in optimizer.param_groups:
        if not (group.get("capturable") or group.get("fused")):
            yield from (value for name, value in group.items() if name != "params")
            for state in filter(None, map(optimizer.state.get, group["params"])):
                yield from map(state.get, names.HOST_STATE)
