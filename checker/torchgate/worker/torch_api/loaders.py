"""Tells when a thread is waiting for a DataLoader's workers, or is doing their work itself.

What it does while it waits depends on which batches have arrived, so none of it is counted.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torchgate.worker.torch_api import patches

# By their native ids.
waiting: set[int] = set()
_preparing: set[int] = set()


def follow(cleanup: ExitStack, after_each_batch: Callable[[], None]) -> None:
    def await_batch(*call: Any) -> Any:
        batch = _marked(True, *call)
        after_each_batch()
        return batch

    patches.AWAIT_BATCH.wrap(cleanup, await_batch)
    # The sampler runs inside that call, and is the user's.
    patches.NEXT_INDICES.wrap(cleanup, partial(_marked, False))


def is_waiting() -> bool:
    return bool(waiting) and threading.get_native_id() in waiting


@contextmanager
def preparing() -> Iterator[None]:
    _preparing.add(thread := threading.get_native_id())
    try:
        yield
    finally:
        _preparing.discard(thread)


def is_preparing() -> bool:
    return bool(_preparing) and threading.get_native_id() in _preparing


def _marked(waits: bool, call: Callable[..., Any], *arguments: Any) -> Any:
    thread = threading.get_native_id()
    waited = thread in waiting
    (waiting.add if waits else waiting.discard)(thread)
    try:
        return call(*arguments)
    finally:
        (waiting.add if waited else waiting.discard)(thread)
