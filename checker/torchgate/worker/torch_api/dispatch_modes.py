"""Makes dispatch modes, and holds them to one order.

An op goes through the modes of its thread from the last that was entered to the first:

1. `OBSERVER` turns it into an event. A thread has at most one.
2. `SHAPES_ONLY` runs it on fake tensors. The observer is above it, and so sees each op as the
   step wrote it. It enters torch's own fake mode for one op at a time.

A mode that the user's code enters is above both, and sees its ops before they do.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from functools import cache
from typing import Any

from torchgate.worker.torch_api import names
from torchgate.worker.torch_api.patching import never_compiled

# Takes the op, the types of its tensors, and its arguments by position and by name.
Handler = Callable[[Any, Any, tuple[Any, ...], dict[str, Any]], Any]


class Layer(IntEnum):
    """In the order in which they are entered."""

    SHAPES_ONLY = 1
    OBSERVER = 2


def make(layer: Layer, handler: Handler) -> Any:
    return _mode_class(layer)(handler)


@contextmanager
def entered(mode: Any) -> Iterator[None]:
    above = [each for each in names.ACTIVE_MODES() if getattr(each, "layer", 0) > mode.layer]
    if above:
        raise RuntimeError(f"{mode.layer.name} was entered after {above[0].layer.name}")
    with mode:
        yield


def in_fake_mode() -> bool:
    return names.MODE_FOR_KEY(names.FAKE_MODE_KEY.value) is not None


@cache
def _mode_class(own: Layer) -> type:
    def dispatch(
        self: Any, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        return self.handler(func, types, args, kwargs or {})

    class Mode(names.DISPATCH_MODE.get()):  # type: ignore[misc]
        layer = own
        supports_higher_order_operators = own is Layer.OBSERVER
        __torch_dispatch__ = never_compiled(dispatch)

        def __init__(self, handler: Handler) -> None:
            super().__init__()
            self.handler = handler

        @classmethod
        def ignore_compile_internals(cls) -> bool:
            return own is Layer.OBSERVER

        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return False

    return Mode
