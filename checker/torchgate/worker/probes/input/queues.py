"""Follows what threads and processes hand over in queues and pipes, or announce by events.

A loop that asks whether there is one goes on without it, so those are not its input.
"""

from __future__ import annotations

import queue as queues
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from torchgate.trace.stacks import Stack
from torchgate.worker.lines import frames, polls
from torchgate.worker.probes.input.workers import BatchTimer
from torchgate.worker.simulate import steady_clock
from torchgate.worker.torch_api import loaders, patches, pools
from torchgate.worker.torch_api.patching import wrap_uncompiled


class _Asked(threading.local):
    """What this thread has done, by the ids of queues and events."""

    def __init__(self) -> None:
        # Where it last polled, and what it has waited for since it last took an item.
        self.polled: dict[int, Stack] = {}
        self.waited: set[int] = set()
        # The step in which a wait first timed out.
        self.missed: dict[int, int] = {}


class Queues:
    def __init__(self, timer: BatchTimer, cleanup: ExitStack) -> None:
        self.timer, self.asked = timer, _Asked()
        # The sources without whose item the loop has gone on to another step.
        self.optional: set[int] = set()
        wrap_uncompiled(cleanup, self._put, *patches.PUTS)
        wrap_uncompiled(cleanup, self._get, *patches.GETS)
        wrap_uncompiled(cleanup, self._poll, *patches.POLLS)
        wrap_uncompiled(cleanup, self._pipe, patches.NEW_PIPE)
        wrap_uncompiled(cleanup, self._in_manager, patches.MANAGER_CALL)
        wrap_uncompiled(cleanup, self._set, *patches.EVENT_SETS)
        wrap_uncompiled(cleanup, self._wait, *patches.EVENT_WAITS)
        wrap_uncompiled(cleanup, self._clear, *patches.EVENT_CLEARS)

    def _put(self, put: Callable[..., None], queue: Any, *arguments: Any, **keywords: Any) -> None:
        if not any(map(pools.is_sentinel, arguments[:1])):
            self.timer.item_ready(queue)
        put(queue, *arguments, **keywords)

    def _get(self, get: Callable[..., Any], queue: Any, *arguments: Any, **keywords: Any) -> Any:
        """A `get` may poll, and then empty the queue, by itself."""
        poll = self.asked.polled.get(id(queue))
        try:
            item = get(queue, *arguments, **keywords)
        except queues.Empty:
            self._miss(queue)
            raise
        asked = dict(zip(("block", "timeout"), arguments, strict=False)) | keywords
        if polls.is_brief(asked.get("timeout")) or not asked.get("block", True):
            self._take(queue, polls.is_repeated(_stack()))
        else:
            self._take(queue, poll is None or not polls.guards(poll, _stack()))
        return item

    def _poll(
        self, poll: Callable[..., bool], queue: Any, *arguments: Any, **keywords: Any
    ) -> bool:
        """With a timeout it waits."""
        answer = poll(queue, *arguments, **keywords)
        if all(map(polls.is_brief, (*arguments, *keywords.values()))):
            self.asked.polled[id(queue)] = _stack()
        elif not answer:
            self._miss(queue)
        return answer

    def _in_manager(
        self, call: Callable[..., Any], proxy: Any, method: str, *rest: Any, **keywords: Any
    ) -> Any:
        def forward(*_: Any, **__: Any) -> Any:
            return call(proxy, method, *rest, **keywords)

        if not hasattr(type(proxy), "qsize"):
            return forward()
        if method in ("put", "put_nowait"):
            self.timer.item_ready(proxy)
        if method == "get":
            return self._get(forward, proxy, *(rest[0] if rest else ()), **dict(*rest[1:]))
        return self._poll(forward, proxy) if method in ("empty", "qsize") else forward()

    def _set(self, set_: Callable[[Any], None], event: Any) -> None:
        """Python's own threads and pools use events too."""
        if frames.is_user(frames.outer_file(sys._getframe())):
            self.timer.item_ready(event)
        set_(event)

    def _wait(self, wait: Callable[..., bool], event: Any, *rest: Any, **keywords: Any) -> bool:
        is_set = wait(event, *rest, **keywords)
        if frames.is_user(frames.outer_file(sys._getframe())):
            self.asked.waited.add(id(event)) if is_set else self._miss(event)
        return is_set

    def _clear(self, clear: Callable[[Any], None], event: Any) -> None:
        """An event that stays set announces no further item."""
        self._take(event, id(event) in self.asked.waited)
        clear(event)

    def _miss(self, queue: Any) -> None:
        now = steady_clock.steps_ended()
        if self.timer.is_loop() and self.asked.missed.setdefault(id(queue), now) != now:
            self.optional.add(self._source(queue))

    def _take(self, queue: Any, is_awaited: bool) -> None:
        self.asked.waited.discard(id(queue))
        if self.asked.missed.pop(id(queue), now := steady_clock.steps_ended()) != now:
            self.optional.add(self._source(queue))
        if is_awaited and not loaders.is_waiting():
            self.timer.awaited(pools.queue_id(queue))

    def _source(self, queue: Any) -> int:
        return self.timer.source_of(pools.queue_id(queue))

    def _pipe(self, pipe: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        ends = pipe(*arguments, **keywords)
        self.timer.parts_of |= dict.fromkeys(map(pools.queue_id, ends), pools.queue_id(ends[0]))
        return ends


def _stack() -> Stack:
    return frames.user_stack(sys._getframe())
