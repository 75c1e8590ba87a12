"""Counts the items that the main thread waits for at queues and pipes.

A loop that asks whether there is one goes on without it, so those are not its input.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torchgate.worker.lines.frames import is_main_thread
from torchgate.worker.probes.input.loading import Loading
from torchgate.worker.probes.probe import Probe
from torchgate.worker.torch_api import loaders, patches, pools
from torchgate.worker.torch_api.patching import wrap_uncompiled


class Queues(Probe):
    name = "input"
    needs = (Loading,)
    serves_phases = True

    def start(self) -> None:
        self.loading = self.observer.probe(Loading)
        # The id of the one that the main thread has asked since it last took an item.
        self.polled = 0
        wrap_uncompiled(self.cleanup, self._get, *patches.GETS)
        wrap_uncompiled(self.cleanup, self._poll, *patches.POLLS)
        wrap_uncompiled(self.cleanup, self._pipe, patches.NEW_PIPE)
        wrap_uncompiled(self.cleanup, self._in_manager, patches.MANAGER_CALL)

    def _get(self, get: Callable[..., Any], queue: Any, *arguments: Any, **keywords: Any) -> Any:
        polled, item = self.polled == id(queue), get(queue, *arguments, **keywords)
        self._take(queue, not polled and all((*arguments[:1], keywords.get("block", True))))
        return item

    def _poll(
        self, poll: Callable[..., bool], queue: Any, *arguments: Any, **keywords: Any
    ) -> bool:
        """With a timeout it waits."""
        answer = poll(queue, *arguments, **keywords)
        if is_main_thread() and all(each == 0 for each in (*arguments, *keywords.values())):
            self.polled = id(queue)
        return answer

    def _in_manager(
        self, call: Callable[..., Any], proxy: Any, method: str, *rest: Any, **keywords: Any
    ) -> Any:
        if method in ("put", "put_nowait"):
            self.loading.timer.item_ready(proxy)
        polled, answer = self.polled == id(proxy), call(proxy, method, *rest, **keywords)
        if method == "get":
            self._take(proxy, not polled)
        elif method == "empty" and is_main_thread():
            self.polled = id(proxy)
        return answer

    def _take(self, queue: Any, is_awaited: bool) -> None:
        if is_main_thread() and not loaders.is_waiting():
            self.polled, own = 0, pools.queue_id(queue)
            if is_awaited:
                self.loading.take(self.loading.parts_of.get(own, own))

    def _pipe(self, pipe: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        ends = pipe(*arguments, **keywords)
        self.loading.parts_of |= dict.fromkeys(map(pools.queue_id, ends), pools.queue_id(ends[0]))
        return ends
