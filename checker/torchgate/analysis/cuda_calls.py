"""What a step asks of a virtual GPU: kernels, copies, syncs, collectives and repeated set-up.

- `kernels`, `replayed_kernels`: Launches, with those that a CUDA graph replays. One call of cuBLAS,
  cuDNN, cuFFT, cuSOLVER or cuSPARSE is one kernel, and so is one group of NCCL's calls.
- `host_syncs`: Each wait for a stream, an event or the device, and each copy into pageable memory.
- `pageable_copies`, `blocking_copies`: Uploads. The wait at the end of a blocking one counts here,
  and not as a host sync.
- `device_memory`, `reserved_memory`: The peaks of torch's allocator in the steady steps.
  `peak_memory` leaves out its rounding.
- `cache_flushes`, `cudnn_searches`, `graph_captures`, `new_streams`: Calls that give memory back,
  time a convolution, begin a capture or make a stream.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import cache

from torchgate.analysis.base import Analysis, Measured, Sums
from torchgate.analysis.tallies import TRANSFERS
from torchgate.model.snapshot import Collective, Window
from torchgate.trace.entries import CudaCall, Direct, Entry, Op, Tally
from torchgate.trace.lines import LineCosts, Naming
from torchgate.trace.stacks import Stack
from torchgate.trace.trace import Segment
from torchgate.virtual.cuda.records import Kind

MAX_COLLECTIVES = 100
# What is meant to be done once. One call of `empty_cache`, or one convolution, counts as one.
_CHURN = {
    Kind.RELEASE: "cache_flushes",
    Kind.SEARCH: "cudnn_searches",
    Kind.CAPTURE: "graph_captures",
}
_COUNTS = (*TRANSFERS, "pageable_copies", "blocking_copies", *_CHURN.values(), "new_streams")


def _run_now(entry: Entry) -> list[CudaCall]:
    """Its calls, without those that a CUDA graph only captured."""
    calls = entry.cuda if isinstance(entry, Op | Direct) else ()
    return [each for each in calls if not each.graph or each.kind == Kind.CAPTURE]


def _calls(segment: Segment, kind: Kind) -> Iterator[tuple[Stack, CudaCall, int]]:
    """With the stack that ran or replayed each, and how often it did."""
    for entry, times in segment.counted:
        yield from ((entry.stack, e, times * e.times) for e in _run_now(entry) if e.kind == kind)
    for replay, graph, times in segment.replays():
        for entry, n in segment.captured[graph]:
            own = (each for each in entry.cuda if each.kind == kind and each.graph)
            yield from ((replay.stack, each, times * n * each.times) for each in own)


def _kernels(segment: Segment, lines: LineCosts) -> Measured:
    sums = Sums(segment, lines, KERNELS.figures)
    for stack, call, times in _calls(segment, Kind.KERNEL):
        sums.add(stack, "kernels", times)
        sums.totals["replayed_kernels"] += times * bool(call.graph)
    return Measured(cost=sums.per_step())


def _nccl(segment: Segment, _: LineCosts) -> Measured:
    calls: Counter[tuple[str, int, int, int]] = Counter()
    streams = {0: 0}
    for _stack, call, times in _calls(segment, Kind.COLLECTIVE):
        stream = streams.setdefault(call.stream, len(streams))
        calls[call.function, call.detail, stream, call.size] += times
    largest = sorted(calls.items(), key=lambda each: -each[0][3] * each[1])[:MAX_COLLECTIVES]
    steps = len(segment.steps)
    return Measured(collectives=tuple(Collective(*key, round(n / steps, 2)) for key, n in largest))


def stalls_of(entry: Entry) -> Counter[str]:
    """The wait at the end of a blocking upload is no host sync here, as on a real GPU's target."""
    counts: Counter[str] = Counter()
    copied = None
    for kind, _, _, size, pinned, *_ in _run_now(entry):
        if kind == Kind.UPLOAD:
            counts.update(transfers_to_device=1, bytes_to_device=size, pageable_copies=1 - pinned)
        elif kind == Kind.DOWNLOAD:
            # A copy into pageable memory returns only when it is done.
            counts.update(bytes_from_device=size, host_syncs=1 - pinned)
        elif kind == Kind.SYNC:
            counts["blocking_copies"] += copied == Kind.UPLOAD
            counts["host_syncs"] += copied is None
        else:
            counts |= Counter([_CHURN[Kind(kind)]] if kind in _CHURN else [])
            continue
        has_copied = kind == Kind.UPLOAD or (kind == Kind.DOWNLOAD and not pinned)
        copied = kind if has_copied and isinstance(entry, Op) else None
    return +counts


def _new_streams(segment: Segment) -> Iterator[Counter[Stack]]:
    """For each step. `torch.Stream` cannot be seen being made, but its first use can."""
    entries, unused = segment.trace.entries, 0
    earlier = entries[: max(segment.trace.order[: segment.steps[0].start], default=-1) + 1]
    used = {0, *(e.stream for entry in earlier for e in _run_now(entry) if e.kind == Kind.KERNEL)}
    for counted in segment.by_step:
        made: Counter[Stack] = Counter()
        for number, times in counted.items():
            entry = entries[number]
            if isinstance(entry, Tally) and entry.figure == "new_streams":
                made[entry.stack] += times
                unused += times
            elif new := {e.stream for e in _run_now(entry) if e.kind == Kind.KERNEL} - used:
                made[entry.stack] += max(len(new) - unused, 0)
                used, unused = used | new, max(unused - len(new), 0)
        yield +made


def _stalls(segment: Segment, lines: LineCosts) -> Measured:
    entries = segment.trace.entries
    stalls = cache(lambda number: stalls_of(entries[number]))
    steps: list[Counter[str]] = []
    for counted, streams in zip(segment.by_step, _new_streams(segment), strict=True):
        steps.append(Counter(new_streams=streams.total()))
        for stack, count in streams.items():
            lines.add(stack, "new_streams", count)
            lines.name(stack, "Stream", Naming.SYNC)
        for number in filter(stalls, counted):
            entry = entries[number]
            for figure, amount in stalls(number).items():
                steps[-1][figure] += counted[number] * amount
                lines.add(entry.stack, figure, counted[number] * amount)
            name = entry.call.name if isinstance(entry, Op) else _run_now(entry)[-1].function
            lines.name(entry.stack, name, Naming.SYNC)
    return Measured(steady=Window(counts={n: tuple(each[n] for each in steps) for n in _COUNTS}))


KERNELS = Analysis("kernels", {"kernels": 1, "replayed_kernels": 1}, _kernels)
NCCL_CALLS = Analysis("nccl", {}, _nccl)
STALLS = Analysis("host_syncs", dict.fromkeys(_COUNTS, 1), _stalls)
