"""Treats a loader without workers as input: its batches are timed whole, and nothing is counted.

Prices by the call would miss a third of the time of PIL and torchvision, and a loader's cost would
change its kind with `num_workers`.
"""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from torch.utils.data import get_worker_info

from torchgate.model.garbage import collecting_paused
from torchgate.trace.stacks import Stack
from torchgate.worker.lines import following, frames
from torchgate.worker.probes.input.device_work import DeviceWork
from torchgate.worker.probes.input.loading import Loading
from torchgate.worker.probes.input.workers import Timed
from torchgate.worker.probes.probe import Probe
from torchgate.worker.simulate import virtual
from torchgate.worker.torch_api import loaders, patches
from torchgate.worker.torch_api.patching import wrap_uncompiled

# So much work for the device moves a batch there. A loader that gives it more is part of the step.
MOST_DEVICE_WORK = 32


class WithoutWorkers(Probe):
    """The warm-up is observed, and shows which loaders work on the device."""

    name = "input"
    needs = (DeviceWork, Loading)
    serves_phases = True

    def start(self) -> None:
        self.device = self.observer.probe(DeviceWork)
        # By the lines that take a loader's batches, since a program may make it anew in each epoch.
        self.on_device: set[Stack] = set()
        self.is_warm = False
        # Set while the search for phases must see a loader's lines. Following them takes long.
        self.is_followed = False
        # The steady steps' batches by their dataset's id, and where those are taken.
        self.timed: dict[int, list[Timed]] = defaultdict(list)
        self.taken_at: dict[int, Stack] = {}
        # It gets each later batch while a phase is timed.
        self.listener: Callable[[Timed], None] | None = None
        wrap_uncompiled(self.cleanup, self._fetch, *patches.FETCHES.values())

    def start_steady(self) -> None:
        self.is_warm = True

    def _fetch(self, fetch: Callable[..., Any], fetcher: Any, indices: Any) -> Any:
        if not frames.is_main_thread() or get_worker_info() or loaders.is_preparing():
            return fetch(fetcher, indices)
        stack = frames.user_stack(sys._getframe())
        lines, before = tuple(iter(stack)), self.device.work()
        if self.is_warm and lines not in self.on_device:
            batch = self._prepare(fetch, fetcher, indices, stack)
        else:
            batch = fetch(fetcher, indices)
        if self.device.work() - before > MOST_DEVICE_WORK:
            self.on_device.add(lines)
        return batch

    def _prepare(self, fetch: Callable[..., Any], fetcher: Any, indices: Any, stack: Stack) -> Any:
        step, source = self.observer.step, id(fetcher.dataset)
        # With few steps, the search is still learning in the last.
        is_followed = self.is_followed and step.steady_index < virtual.workload().steps - 1
        with following.Unwatched(keeps_lines=is_followed), ExitStack() as undo:
            undo.enter_context(loaders.preparing())
            undo.enter_context(self.device.without_host_ops())
            if is_followed or not (step.steady or self.listener):
                return fetch(fetcher, indices)
            # A collection would also visit all that has been recorded.
            undo.enter_context(collecting_paused())
            timer = self.observer.probe(Loading).timer
            indices = timer.watch.prepare(fetcher, indices)
            batch, timed = timer.measure(partial(fetch, fetcher, indices), source)
            if self.listener:
                self.listener(timed)
            if step.steady:
                name = str(sum(map(len, self.timed.values())))
                self.timed[source].append(timed._replace(name=name))
                self.taken_at[source] = stack
            return batch
