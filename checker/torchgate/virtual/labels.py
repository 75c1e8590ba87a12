"""Makes the front ends record where ops come from. None of this changes a program's key."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torchgate.virtual.origins import LABEL_PREFIX, Frame

_TRACEBACK_LINE = re.compile(r'File "(.+)", line (\d+), in (.+)')


@contextmanager
def xla_origins() -> Iterator[None]:
    """Has torch_xla keep labels and stacks. It must cover the ops and their sync."""
    from torch_xla import _XLAC

    before = _XLAC._get_ir_debug()
    _XLAC._set_ir_debug(True)
    try:
        yield
    finally:
        _XLAC._set_ir_debug(before)


@contextmanager
def label(number: int) -> Iterator[None]:
    """What torch_xla traces inside, on this thread, gets `number` as its `Origin.label`."""
    from torch_xla import _XLAC

    scope = _XLAC.profiler.scope_pusher(f"{LABEL_PREFIX}{number}")
    try:
        yield
    finally:
        del scope  # the scope ends when the object does


@contextmanager
def openxla_labels(number_for: Callable[[tuple[Frame, ...]], int]) -> Iterator[None]:
    """Labels each op of the graphs that torch.compile's openxla backend traces.

    `number_for` gets the stack that Dynamo recorded, innermost first. A backward op has the stack
    of its forward op.
    """
    import torch.fx
    from torch_xla._dynamo import dynamo_bridge

    extract = dynamo_bridge.extract_graph_helper

    def run(module: Any, *args: Any) -> Any:
        interpreter = torch.fx.Interpreter(module)
        run_node = interpreter.run_node

        def run_labelled(node: Any) -> Any:
            found = reversed(_TRACEBACK_LINE.findall(node.stack_trace or ""))
            with label(number_for(tuple((file, int(line), name) for file, line, name in found))):
                return run_node(node)

        interpreter.run_node = run_labelled
        return interpreter.run(*args)

    def extract_labelled(module: Any, *args: Any, **kwargs: Any) -> Any:
        module.forward = lambda *inputs: run(module, *inputs)
        try:
            return extract(module, *args, **kwargs)
        finally:
            del module.forward

    dynamo_bridge.extract_graph_helper = extract_labelled
    try:
        yield
    finally:
        dynamo_bridge.extract_graph_helper = extract


@contextmanager
def torchtpu_origins() -> Iterator[None]:
    """Has TorchTPU keep the stacks of eager ops. It always keeps those of compiled functions."""
    from torch_tpu._internal.export.export import enable_tracebacks

    with enable_tracebacks():
        yield
