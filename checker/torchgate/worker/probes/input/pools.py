"""Counts the results that are taken from pools, and the threads and processes that are joined."""

from __future__ import annotations

import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from multiprocessing.pool import Pool
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from torchgate.trace.stacks import Stack
from torchgate.worker.lines import frames, polls
from torchgate.worker.probes.input.loading import Loading
from torchgate.worker.probes.input.workers import starting_line
from torchgate.worker.probes.probe import Probe
from torchgate.worker.simulate import steady_clock
from torchgate.worker.torch_api import patches, pools
from torchgate.worker.torch_api.patching import wrap_uncompiled


class _Future(NamedTuple):
    source: int
    workers: int
    # The step in which it was made.
    step: int
    # Where the program last asked whether it is done.
    poll: Stack | None = None


class Pools(Probe):
    """A pool's source is the line that first gives it a task, since each step may make a pool."""

    name = "input"
    needs = (Loading,)
    serves_phases = True

    def start(self) -> None:
        self.loading = self.observer.probe(Loading)
        self.sources: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
        self.futures: WeakKeyDictionary[Any, _Future] = WeakKeyDictionary()
        # The futures that each source has outstanding.
        self.in_flight: Counter[int] = Counter()
        wrap_uncompiled(self.cleanup, self._submit_to_threads, patches.THREADS_SUBMIT)
        wrap_uncompiled(self.cleanup, self._submit_to_processes, patches.PROCESSES_SUBMIT)
        wrap_uncompiled(self.cleanup, self._made, *patches.POOL_FUTURES.values())
        wrap_uncompiled(self.cleanup, self._result, *patches.RESULTS)
        wrap_uncompiled(self.cleanup, self._next, *patches.POOL_NEXT.values())
        wrap_uncompiled(self.cleanup, self._is_done, *patches.ASKS_IF_DONE)
        wrap_uncompiled(self.cleanup, self._map, patches.PROCESSES_MAP, *patches.POOL_MAPS.values())
        wrap_uncompiled(self.cleanup, self._start, patches.THREAD_START, patches.PROCESS_START)
        wrap_uncompiled(self.cleanup, self._add_callback, patches.ADD_CALLBACK)
        wrap_uncompiled(self.cleanup, self._wait, patches.AWAIT_FUTURES)

    def _source(self, pool: Any) -> int:
        if pool not in self.sources:
            self.sources[pool] = hash(frames.users_line(sys._getframe()))
        return self.sources[pool]

    def _expect(self, future: Any, pool: Any) -> Any:
        source = self._source(pool)
        if results := pools.result_queue(pool):
            self.loading.timer.parts_of[pools.queue_id(results)] = source
        return self._add(future, source, pools.size(pool))

    def _add(self, future: Any, source: int, workers: int) -> Any:
        self.futures[future] = _Future(source, workers, steady_clock.steps_ended())
        self.in_flight[source] += 1
        return future

    def _start(self, start: Callable[[Any], None], worker: Any) -> None:
        """A thread or a process of the user's own is its own future."""
        if frames.is_user(frames.outer_file(sys._getframe())):
            self._add(worker, source := starting_line(), sys.maxsize)
            if isinstance(worker, threading.Thread):
                worker.run = self.loading.timer.timing(worker.run, source, True)  # type: ignore[method-assign]
        start(worker)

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
        self._awaited(future, any(map(polls.is_brief, (*rest, *keywords.values()))))
        return result(future, *rest, **keywords)

    def _wait(
        self, wait: Callable[..., Any], fs: Any, timeout: Any = None, *a: Any, **k: Any
    ) -> Any:
        found = wait(fs, timeout, *a, **k)
        for future in found.done:
            self._awaited(future, polls.is_brief(timeout))
        return found

    def _awaited(self, future: Any, is_brief: bool) -> None:
        """No more of a pool's workers work than it has been given tasks."""
        if future not in self.futures:
            return
        own, tasks = self._forget(future), pools.tasks(future)
        stack = frames.user_stack(sys._getframe())
        is_optional = is_brief and not polls.is_repeated(stack)
        is_optional |= own.poll is not None and polls.guards(own.poll, stack)
        if not (is_optional or self._was_in_background(own)):
            self._take(own.source, min(own.workers, self.in_flight[own.source] + tasks), tasks)

    def _was_in_background(self, future: _Future) -> bool:
        """As when a phase waits for the checkpoint that its last run began to write."""
        is_ordinary = self.observer.step.steady or self.loading.steady[future.source]
        return not is_ordinary and future.step != steady_clock.steps_ended()

    def _next(self, take: Callable[..., Any], results: Any, *rest: Any, **keywords: Any) -> Any:
        """`imap` gives its pool all tasks at once."""
        result = take(results, *rest, **keywords)
        if results in self.futures:
            self._take(*self.futures[results][:2], 1)
        return result

    def _is_done(self, is_done: Callable[[Any], bool], future: Any) -> bool:
        if own := self.futures.get(future):
            self.futures[future] = own._replace(poll=frames.user_stack(sys._getframe()))
        return is_done(future)

    def _add_callback(self, add: Callable[..., None], future: Any, *a: Any, **k: Any) -> None:
        """It runs in this thread if the task is done, but nothing has waited for that."""
        if future in self.futures:
            self._forget(future)
        add(future, *a, **k)

    def _map(self, map: Callable[..., Any], pool: Any, /, *arguments: Any, **keywords: Any) -> Any:
        """With chunks it returns a generator, and the steady steps may lie within one chunk."""
        chunk = arguments[2] if isinstance(pool, Pool) and arguments[2:] else 1
        if (chunk := keywords.get("chunksize", chunk)) == 1:
            return map(pool, *arguments, **keywords)
        others, results = set(self.futures.keyrefs()), map(pool, *arguments, **keywords)
        for future in filter(None, (each() for each in set(self.futures.keyrefs()) - others)):
            self._forget(future)
        return self._each(results, self._source(pool), pools.size(pool), 1 / chunk)

    def _each(self, results: Iterator[Any], source: int, size: int, share: float) -> Iterator[Any]:
        for result in results:
            self._take(source, size, share)
            yield result

    def _forget(self, future: Any) -> _Future:
        own = self.futures.pop(future)
        self.in_flight[own.source] -= 1
        return own

    def _take(self, source: int, workers: int, tasks: float) -> None:
        is_steady = self.loading.steady[source] or not self.loading.timer.is_loop()
        most = self.loading.workers.get(source, 0) if is_steady else 0
        self.loading.workers[source] = max(most, workers)
        self.loading.timer.awaited(source, tasks)
