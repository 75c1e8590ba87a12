"""Finds the containers that keep objects alive, and the lines that fill them."""

from __future__ import annotations

import gc
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from types import FrameType, ModuleType
from typing import Any, Generic, TypeVar

from torchgate.trace.stacks import Stack
from torchgate.worker.lines import frames, live_tensors
from torchgate.worker.lines.following import Listener, listening

K = TypeVar("K", bound=Hashable)
# As far as a tensor in a tuple, in an object's attributes, in a list.
MAX_DEPTH = 4
MAX_CONTAINERS = 256
_CONTAINERS = (list, dict, set, deque)


@dataclass
class Container(Generic[K]):
    container: Any
    # The groups of objects that it holds, directly or not.
    keys: set[K]
    length: int = 0
    filled_at: Stack = ()

    @property
    def is_bounded(self) -> bool:
        if isinstance(self.container, deque):
            return self.container.maxlen is not None
        return _is_cache(self.container) and self.container.cache_info().maxsize is not None

    def size(self) -> int:
        own = self.container
        return int(own.cache_info().currsize) if _is_cache(own) else len(own)


def of(groups: Mapping[K, Iterable[Any]]) -> tuple[list[Container[K]], set[K]]:
    """Also returns the groups that any Python object refers to."""
    keys: dict[int, set[K]] = defaultdict(set)
    level = tuple(each for group in groups.values() for each in group)
    for key, group in groups.items():
        for each in group:
            keys[id(each)].add(key)
    ours = {id(groups), *map(id, groups.values())}
    holders: list[Container[K]] = []
    referred: set[K] = set()
    live_tensors.freeze()
    gc.unfreeze()  # What was imported is frozen, and would not be searched.
    for _ in range(MAX_DEPTH):
        ours.add(id(level))
        found = tuple(
            each
            for each in gc.get_referrers(*level)
            if id(each) not in ours
            and id(each) not in keys
            and not isinstance(each, FrameType | ModuleType | type)
        )[:MAX_CONTAINERS]
        for each in found:
            held = {key for part in gc.get_referents(each) for key in keys.get(id(part), ())}
            keys[id(each)] = held
            referred |= held
            if isinstance(each, _CONTAINERS) or _is_cache(each):
                holders.append(Container(each, held))
        if not (level := found):
            break
    gc.freeze()
    return holders, referred


class FillTracer:
    """While it is on, notes the user's line during which each holder grows."""

    def __init__(self, holders: list[Container[Any]]) -> None:
        self.holders = holders
        self.current: Stack = ()
        for holder in holders:
            holder.length = holder.size()
        self.lengths = [holder.length for holder in holders]
        self.listening = ExitStack()
        self.listening.enter_context(listening(Listener(self._on_event)))

    def stop(self) -> list[Container[Any]]:
        """Returns the holders that are longer than they were."""
        self.listening.close()
        self._look()
        holders, self.holders = self.holders, []
        return [holder for holder in holders if holder.size() > holder.length]

    def _look(self) -> None:
        for number, holder in enumerate(self.holders):
            if (length := holder.size()) > self.lengths[number]:
                holder.filled_at = self.current
            self.lengths[number] = length

    def _on_event(self, frame: FrameType, event: str, _: Any) -> None:
        self._look()
        self.current = frames.user_stack(frame.f_back if event == "return" else frame)


def _is_cache(holder: Any) -> bool:
    return type(holder).__name__ == "_lru_cache_wrapper"
