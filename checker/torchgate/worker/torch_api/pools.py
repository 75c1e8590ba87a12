"""Reads the private attributes of Python's processes, pools, futures and queues."""

from __future__ import annotations

import math
import os
import zlib
from multiprocessing.connection import Connection
from multiprocessing.managers import BaseProxy
from multiprocessing.pool import Pool
from multiprocessing.synchronize import Event
from threading import Thread
from typing import Any

# The method of a process that its child runs, whether it is forked or spawned.
BOOTSTRAP = "_bootstrap"


def size(pool: Any) -> int:
    return int(vars(pool)["_processes" if isinstance(pool, Pool) else "_max_workers"])


def result_queue(pool: Any) -> Any:
    """None for a `ThreadPoolExecutor`."""
    return vars(pool).get("_outqueue" if isinstance(pool, Pool) else "_result_queue")


def tasks(future: Any) -> int:
    """`Pool.map` makes one of each chunk. An error takes the place of its results."""
    results, chunk = vars(future).get("_value"), int(vars(future).get("_chunksize", 0))
    return math.ceil(len(results) / chunk) if chunk and isinstance(results, list) else 1


def target(task: Any) -> Any:
    """For a thread's `run`, the function that it was given."""
    thread = getattr(task, "__self__", None)
    return (isinstance(thread, Thread) and vars(thread).get("_target")) or task


def is_sentinel(item: object) -> bool:
    """A pool's threads end with None, and an executor's worker with its process id."""
    return item is None or (type(item) is int and item == os.getpid())


def queue_id(queue: Any) -> int:
    """For a queue between processes, an event or a pipe's end, it is the same in each process."""
    if isinstance(queue, BaseProxy):  # Not the id of the queue that its manager holds.
        return -int(vars(queue)["_token"].id, 16)
    if isinstance(queue, Event) and (name := vars(queue)["_flag"]._semlock.name):
        return zlib.crc32(name.encode())  # An event has one unless its processes are forked.
    ends = queue, *map(getattr(queue, "__dict__", {}).get, ("_reader", "_writer"))
    is_open = (each for each in ends if isinstance(each, Connection) and not each.closed)
    return next((os.fstat(each.fileno()).st_ino for each in is_open), id(queue))
