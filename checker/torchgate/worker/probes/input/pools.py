"""Counts the results that the main thread takes from pools of threads or processes."""

from __future__ import annotations

import queue
import sys
from collections import Counter
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

from torchgate.worker.lines.frames import is_main_thread, users_line
from torchgate.worker.probes.input.loading import Loading
from torchgate.worker.probes.probe import Probe
from torchgate.worker.torch_api import patches, pools
from torchgate.worker.torch_api.patching import Around, Patch, never_compiled


class Pools(Probe):
    """A pool's source is the line that first gives it a task, since each step may make a pool."""

    name = "input"
    needs = (Loading,)
    serves_phases = True

    def start(self) -> None:
        self.loading = self.observer.probe(Loading)
        self.sources: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
        # Each future's source and its pool's size, and the futures that a source has outstanding.
        self.futures: WeakKeyDictionary[Any, tuple[int, int]] = WeakKeyDictionary()
        self.in_flight: Counter[int] = Counter()
        self._wrap(self._submit_to_threads, patches.THREADS_SUBMIT)
        self._wrap(self._submit_to_processes, patches.PROCESSES_SUBMIT)
        self._wrap(self._made, *patches.POOL_FUTURES.values())
        self._wrap(self._result, *patches.RESULTS)
        self._wrap(self._next, *patches.POOL_NEXT.values())
        queues = SimpleNamespace(SimpleQueue=queue.Queue, Empty=queue.Empty)
        patches.THREAD_POOL_QUEUES.replace(self.cleanup, queues)

    def _wrap(self, around: Around, *own: Patch) -> None:
        for patch in own:
            patch.wrap(self.cleanup, never_compiled(around), from_dynamo=True)

    def _source(self, pool: Any) -> int:
        return self.sources.setdefault(pool, hash(users_line(sys._getframe())))

    def _expect(self, future: Any, pool: Any) -> Any:
        source = self._source(pool)
        if results := pools.result_queue(pool):
            self.loading.parts_of[pools.queue_id(results)] = source
        self.futures[future] = source, pools.size(pool)
        self.in_flight[source] += 1
        return future

    def _submit_to_threads(
        self, submit: Callable[..., Any], pool: Any, task: Any, /, *arguments: Any, **keywords: Any
    ) -> Any:
        timed = self.loading.timer.timing(task, self._source(pool))
        return self._expect(submit(pool, timed, *arguments, **keywords), pool)

    def _submit_to_processes(
        self, submit: Callable[..., Any], pool: Any, /, *arguments: Any, **keywords: Any
    ) -> Any:
        return self._expect(submit(pool, *arguments, **keywords), pool)

    def _made(self, init: Callable[..., None], future: Any, pool: Any, *a: Any, **k: Any) -> None:
        init(future, pool, *a, **k)
        self._expect(future, pool)

    def _result(self, result: Callable[..., Any], future: Any, *rest: Any, **keywords: Any) -> Any:
        """No more of a pool's workers work than it has been given tasks."""
        if is_main_thread() and future in self.futures:
            (source, size), tasks = self.futures.pop(future), pools.tasks(future)
            self.in_flight[source] -= 1
            self._take(source, min(size, self.in_flight[source] + tasks), tasks)
        return result(future, *rest, **keywords)

    def _next(self, take: Callable[..., Any], results: Any, *rest: Any, **keywords: Any) -> Any:
        """`imap` gives its pool all tasks at once."""
        result = take(results, *rest, **keywords)
        if is_main_thread() and results in self.futures:
            self._take(*self.futures[results], 1)
        return result

    def _take(self, source: int, workers: int, tasks: int) -> None:
        most = self.loading.workers.get(source, 0) if self.loading.steady[source] else 0
        self.loading.workers[source] = max(most, workers)
        self.loading.take(source, tasks)
