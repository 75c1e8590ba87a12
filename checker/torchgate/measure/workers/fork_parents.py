"""Keeps a few processes that have done some imports, however many files a suite has."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from torchgate.measure.workers.process import Worker

MAX_IDLE = 2


class Parents:
    def __init__(self) -> None:
        # Least recently used first. None stands for one that cannot be forked safely.
        self.workers: dict[Hashable, Worker | None] = {}

    def get(self, key: Hashable, start: Callable[[], Worker | None]) -> Worker | None:
        worker = self.workers.get(key)
        if key not in self.workers or (worker and worker.status is not None):
            self.make_room()
            worker = start()
        self.put(key, worker)
        return worker

    def put(self, key: Hashable, worker: Worker | None) -> None:
        if (old := self.workers.pop(key, None)) and old is not worker:
            old.close()
        self.workers[key] = worker

    def make_room(self) -> None:
        idle = [(key, each) for key, each in self.workers.items() if each and not each.children]
        for key, worker in idle[: max(len(idle) + 1 - MAX_IDLE, 0)]:
            del self.workers[key]
            worker.close()

    def close(self) -> None:
        while self.workers:
            if worker := self.workers.popitem()[1]:
                worker.close()
