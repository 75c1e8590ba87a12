"""Keeps an evenly spaced, bounded part of an endless series."""

from __future__ import annotations

from typing import Generic, TypeVar

T = TypeVar("T")


class EvenSample(Generic[T]):
    """Holds every `stride`-th item from the first, and doubles the stride when it is full."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.stride = 1
        self.seen = 0
        self.items: list[T] = []
        self.last: T

    @property
    def wants_next(self) -> bool:
        return self.seen % self.stride == 0

    def offer(self, item: T) -> None:
        if self.wants_next:
            self.items.append(item)
            if len(self.items) > self.limit:
                del self.items[1::2]
                self.stride *= 2
        self.seen += 1
        self.last = item

    def with_last(self) -> list[T]:
        return self.items if self.items[-1] is self.last else [*self.items, self.last]
