"""What makes the host wait for a virtual GPU, and what moves between the two."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

from torchgate.analysis.base import Naming
from torchgate.model.counts import Reading
from torchgate.trace.stacks import Stack
from torchgate.virtual.cuda.records import Kind
from torchgate.worker.lines import frames
from torchgate.worker.probes.cuda.log import Log
from torchgate.worker.probes.events import CudaCalls
from torchgate.worker.probes.probe import Probe
from torchgate.worker.simulate.gpu.native import text
from torchgate.worker.torch_api import patches
from torchgate.worker.torch_api.patching import never_compiled

_TRANSFERS = {Kind.UPLOAD, Kind.DOWNLOAD, Kind.SYNC}


class _Counts(Probe):
    needs = (Log,)

    def start(self) -> None:
        self.totals: Counter[str] = Counter(dict.fromkeys(self.figures, 0))

    def read(self, reading: Reading) -> None:
        if self.observer.step.steady:
            reading.counts.update(self.totals)

    def add(self, stack: Stack, name: str, **amounts: int) -> None:
        if self.observer.step.steady and any(amounts.values()):
            self.totals.update(amounts)
            for figure, amount in amounts.items():
                self.observer.lines.add(stack, figure, amount)
            self.observer.lines.name(stack, name, Naming.SYNC)


class Transfers(_Counts):
    """The wait at the end of a blocking upload is no host sync here, as on a real GPU's target."""

    name = "host_syncs"
    figures = dict.fromkeys(
        (
            *("host_syncs", "transfers_to_device", "bytes_to_device", "bytes_from_device"),
            *("pageable_copies", "blocking_copies"),
        ),
        1,
    )

    def on_cuda_calls(self, calls: CudaCalls) -> None:
        if not (calls.of[Kind.SYNC] or calls.of[Kind.UPLOAD] or calls.of[Kind.DOWNLOAD]):
            return
        previous = None
        for kind, _, _, size, pinned, call, op in (r for r in calls.records if r[0] in _TRANSFERS):
            name = text(op or call)
            if kind == Kind.UPLOAD:
                self.add(
                    calls.stack,
                    name,
                    transfers_to_device=1,
                    bytes_to_device=size,
                    pageable_copies=1 - pinned,
                )
            elif kind == Kind.DOWNLOAD:
                # A copy into pageable memory returns only when it is done.
                self.add(calls.stack, name, bytes_from_device=size, host_syncs=1 - pinned)
            elif kind == Kind.SYNC and op and previous == (Kind.UPLOAD, op):
                self.add(calls.stack, name, blocking_copies=1)
            elif kind == Kind.SYNC and not (op and previous == (Kind.DOWNLOAD, op)):
                self.add(calls.stack, name, host_syncs=1)
            has_copied = kind == Kind.UPLOAD or (kind == Kind.DOWNLOAD and not pinned)
            previous = (kind, op) if has_copied else None


class Churn(_Counts):
    """What is meant to be done once, and is done in the steady steps."""

    name = "churn"
    figures = dict.fromkeys(("cache_flushes", "cudnn_searches", "graph_captures", "new_streams"), 1)

    def start(self) -> None:
        super().start()
        self.streams = {0}
        self.unused_streams = 0

    def start_steady(self) -> None:
        patches.NEW_STREAM.wrap(self.cleanup, never_compiled(self._new_stream))

    def on_cuda_calls(self, calls: CudaCalls) -> None:
        """One call of `empty_cache`, or one convolution, counts once however much it does."""
        for figure, kind in (
            ("cache_flushes", Kind.RELEASE),
            ("cudnn_searches", Kind.SEARCH),
            ("graph_captures", Kind.CAPTURE),
        ):
            for *_, call, op in calls.of[kind][:1]:
                self.add(calls.stack, text(op or call), **{figure: 1})
        # The constructor of `torch.Stream` cannot be seen, but the first use of its result can.
        new = {record[2] for record in calls.of[Kind.KERNEL]} - self.streams
        self.streams |= new
        self.add(calls.stack, "Stream", new_streams=max(len(new) - self.unused_streams, 0))
        self.unused_streams = max(self.unused_streams - len(new), 0)

    def _new_stream(self, new: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        if not keywords.keys() & {"stream_id", "stream_ptr"}:
            self.unused_streams += 1
            self.add(frames.user_stack(sys._getframe()), "Stream", new_streams=1)
        return new(*arguments, **keywords)
