"""Counts the results that the main thread takes from pools of threads or processes."""

from __future__ import annotations

import queue
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from multiprocessing.pool import Pool
from types import SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

from torchgate.worker.lines.frames import is_main_thread, users_line
from torchgate.worker.probes.input.loading import Loading
from torchgate.worker.probes.probe import Probe
from torchgate.worker.torch_api import patches, pools
from torchgate.worker.torch_api.patching import wrap_uncompiled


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
        wrap_uncompiled(self.cleanup, self._submit_to_threads, patches.THREADS_SUBMIT)
        wrap_uncompiled(self.cleanup, self._submit_to_processes, patches.PROCESSES_SUBMIT)
        wrap_uncompiled(self.cleanup, self._made, *patches.POOL_FUTURES.values())
        wrap_uncompiled(self.cleanup, self._result, *patches.RESULTS)
        wrap_uncompiled(self.cleanup, self._next, *patches.POOL_NEXT.values())
        wrap_uncompiled(self.cleanup, self._is_done, *patches.ASKS_IF_DONE)
        wrap_uncompiled(self.cleanup, self._map, patches.PROCESSES_MAP, *patches.POOL_MAPS.values())
        queues = SimpleNamespace(SimpleQueue=queue.Queue, Empty=queue.Empty)
        patches.THREAD_POOL_QUEUES.replace(self.cleanup, queues)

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
            (source, size), tasks = self._forget(future), pools.tasks(future)
            self._take(source, min(size, self.in_flight[source] + tasks), tasks)
        return result(future, *rest, **keywords)

    def _next(self, take: Callable[..., Any], results: Any, *rest: Any, **keywords: Any) -> Any:
        """`imap` gives its pool all tasks at once."""
        result = take(results, *rest, **keywords)
        if is_main_thread() and results in self.futures:
            self._take(*self.futures[results], 1)
        return result

    def _is_done(self, is_done: Callable[[Any], bool], future: Any) -> bool:
        """A loop that asks goes on without the result."""
        if is_main_thread() and future in self.futures:
            self._forget(future)
        return is_done(future)

    def _map(self, map: Callable[..., Any], pool: Any, /, *arguments: Any, **keywords: Any) -> Any:
        """With chunks it returns a generator, and the steady steps may lie within one chunk."""
        chunk = arguments[2] if isinstance(pool, Pool) and arguments[2:] else 1
        if (chunk := keywords.get("chunksize", chunk)) == 1:
            return map(pool, *arguments, **keywords)
        others, results = set(self.futures), map(pool, *arguments, **keywords)
        for future in set(self.futures) - others:
            self._forget(future)
        return self._each(results, self._source(pool), pools.size(pool), 1 / chunk)

    def _each(self, results: Iterator[Any], source: int, size: int, share: float) -> Iterator[Any]:
        for result in results:
            if is_main_thread():
                self._take(source, size, share)
            yield result

    def _forget(self, future: Any) -> tuple[int, int]:
        source, size = self.futures.pop(future)
        self.in_flight[source] -= 1
        return source, size

    def _take(self, source: int, workers: int, tasks: float) -> None:
        most = self.loading.workers.get(source, 0) if self.loading.steady[source] else 0
        self.loading.workers[source] = max(most, workers)
        self.loading.take(source, tasks)
