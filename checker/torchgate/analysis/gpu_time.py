"""Turns a virtual GPU's trace into events with costs, for the timeline."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache

from torchgate.analysis import estimates, kernels
from torchgate.analysis.base import Analysis, Measured
from torchgate.analysis.flops import require_formulas
from torchgate.analysis.kernels import convolutions
from torchgate.analysis.python_time import with_python
from torchgate.analysis.traffic import bytes_moved
from torchgate.estimate import host
from torchgate.estimate.events import ALL_STREAMS, Cause, Cost, Event, Kind
from torchgate.estimate.gpu import transfers
from torchgate.estimate.gpu.costs import Costs
from torchgate.estimate.gpu.kernels import Sweep, Traffic
from torchgate.model.chips import Chip
from torchgate.model.workload import Workload
from torchgate.trace.calls import Call
from torchgate.trace.entries import CompiledCall, CudaCall, Direct, Entry, Op
from torchgate.trace.lines import LineCosts
from torchgate.trace.stacks import Stack
from torchgate.trace.trace import Segment, graph_of
from torchgate.virtual.cuda import records

_Logged = records.Kind
# cuDNN's search runs about so many plans, each a few times.
_SEARCH_RUNS = 30
# What these do depends on the entries before them.
_ORDERING = (_Logged.REPLAY, _Logged.EVENT, _Logged.WAIT, _Logged.SYNC)
# The markers inside CUDA graphs are numbered from here.
_CAPTURED = 1 << 48


@cache
def _host(name: str, seconds: float, cause: Cause = "") -> Cost:
    return Cost(name, seconds, cause=cause)


def analysis(workload: Workload) -> Analysis:
    def measure(segment: Segment, lines: LineCosts) -> Measured:
        chip = workload.chip
        assert chip
        steps = steps_of(segment, chip, lines.python_calls)
        locate = segment.trace.locate
        return estimates.estimated(steps, lines, locate, chip.flops, workload.whole_timeline)

    return Analysis("estimate", estimates.FIGURES, measure, ("ops", "inductor"))


def steps_of(segment: Segment, chip: Chip, python_calls: Mapping[Stack, int]) -> list[list[Event]]:
    """Steps that all take the same are given once."""
    require_formulas(segment)
    trace, pricer = segment.trace, Pricer(chip)
    if any(segment.replays()):
        earlier = map(trace.entries.__getitem__, trace.order[: segment.steps[0].start])
        pricer.events_of(filter(_may_be_replayed, earlier))
    own = {n: _priced(trace.entries[n]) for counted in segment.by_step for n in counted}
    # Equal entries become one object, which makes steps quick to compare.
    distinct: dict[Entry | None, Entry | None] = {}
    own = {number: distinct.setdefault(entry, entry) for number, entry in own.items()}
    steps = [
        list(filter(None, map(own.__getitem__, trace.order[step.start : step.stop])))
        for step in segment.steps
    ]
    steps = steps[:1] if steps.count(steps[0]) == len(steps) else steps
    markers = {
        id(each): sum(call.kind == _Logged.EVENT for call in each.cuda)
        for each in distinct
        if isinstance(each, Op | Direct)
    }
    pricer.recorded = 0
    pricer.markers = sum(markers.get(id(each), 0) for step in steps for each in step)
    events = map(pricer.events_of, steps)
    return [with_python(each, python_calls) if python_calls else each for each in events]


def _may_be_replayed(entry: Entry) -> bool:
    return (
        bool(graph_of(entry)) if isinstance(entry, Op | Direct) else isinstance(entry, CompiledCall)
    )


def _priced(entry: Entry) -> Entry | None:
    """The entry without what has no bearing on its time, or None if it takes none."""
    if isinstance(entry, Op):
        return (
            entry._replace(origins=(), recipe=0) if entry.cuda or not entry.call.is_free else None
        )
    return entry if isinstance(entry, Direct | CompiledCall) else None


class Pricer:
    """It keeps the events of each CUDA graph for its replays, so it must get entries in order."""

    def __init__(self, chip: Chip) -> None:
        self.costs, self.declared = Costs(chip), chip.kernels
        # By a record's id, with the record so that the id stays its own.
        self.launches: dict[int, tuple[CudaCall, Cost]] = {}
        # In the current group of NCCL's calls: the bytes by call and by link, and their time.
        self.exchanged: Counter[tuple[str, bool]] = Counter()
        self.exchange_time = 0.0
        self.events: list[Event] = []
        self.graphs: dict[int, list[Event]] = defaultdict(list)
        self.generated: deque[tuple[int, tuple[Stack, ...]]] = deque()
        # By an op's id, with the op so that the id stays its own.
        self.known: dict[int, tuple[Op, list[Event]]] = {}
        # How many of CUDA's events have been recorded so far, and are in all the steps.
        self.recorded = self.markers = 0

    def events_of(self, entries: Iterable[Entry]) -> list[Event]:
        self.events = events = []
        for entry in entries:
            if known := self.known.get(id(entry)):
                events += known[1]
            elif isinstance(entry, CompiledCall):
                self.generated = deque(entry.kernels)
                self._busy(_host("compiled call", host.COMPILED_CALL), entry.stack)
            elif isinstance(entry, Direct):
                self._in_order(entry)
            elif isinstance(entry, Op):
                start = len(events)
                self._op(entry)
                if not any(
                    each.graph or each.kind in _ORDERING or each.function in transfers.ONE_HOP
                    for each in entry.cuda
                ):
                    self.known[id(entry)] = entry, events[start:]
        return events

    def _marker(self, record: CudaCall) -> int:
        """The steps repeat, so a wait for an event before the first is for one in the last."""
        self.recorded += record.kind == _Logged.EVENT
        back = 1 if record.kind == _Logged.EVENT else record.detail
        if record.graph:
            return _CAPTURED + self.recorded - back
        return (self.recorded - back) % self.markers + 1 if 0 < back <= self.markers else -back

    def _op(self, op: Op) -> None:
        start = len(self.events)
        if not op.call.is_free:
            self._busy(_dispatch(op.call), op.stack, is_op=not op.backward)
        self._in_order(op)
        if op.in_other_thread:  # The main thread does not wait with it.
            own = self.events[start:]
            self.events[start:] = (e for e in own if e.kind not in (Kind.HOST, Kind.SYNC))

    def _in_order(self, entry: Op | Direct) -> None:
        """An op's kernels are priced together, where the first of them was launched."""
        searches = any(each.kind == _Logged.SEARCH for each in entry.cuda)
        previous, is_priced = None, False
        for record in entry.cuda:
            if record.kind == _Logged.INNER:
                continue
            if record.kind == _Logged.KERNEL and record.function.startswith("nccl"):
                self.exchanged, self.exchange_time = Counter(), 0.0
            elif isinstance(entry, Direct) or record.kind != _Logged.KERNEL:
                cause: Cause = "uploads" if previous == _Logged.UPLOAD else "syncs"
                self._logged(record, entry, "searches" if searches else cause)
            elif not is_priced:
                self._kernels(entry, record, searches)
                is_priced = True
            previous = record.kind

    def _kernels(self, op: Op, first: CudaCall, searches: bool) -> None:
        own = [e for e in op.cuda if e.kind == _Logged.KERNEL and not e.function.startswith("nccl")]
        in_library = bool(kernels.libraries_in(own))
        seconds = sum(each.times for each in own) * host.LAUNCH + in_library * host.LIBRARY_CALL
        self._busy(_host(op.call.short_name, seconds), op.stack, first)
        for kernel in kernels.of_op(op.call, op.ages, op.cuda, self.declared):
            self._launch(cost := self.costs.of(kernel), op.stack, first)
            if searches:
                search = Cost("cudnn_search", _SEARCH_RUNS * cost.seconds, cost.bound, "searches")
                self._launch(search, op.stack, first)

    def _logged(self, record: CudaCall, entry: Op | Direct, cause: Cause) -> None:
        kind, graph, stream, size, detail, call, times, *_ = record
        rates, events = self.costs.gpu.rates, self.graphs[graph] if graph else self.events
        stack = entry.stack
        if kind == _Logged.KERNEL:
            if id(record) not in self.launches:
                own = self.costs.of(kernels.of_launch(record, self.declared))
                self.launches[id(record)] = record, own
            for _ in range(times):
                if self.generated and kernels.GENERATED.match(call):
                    stack = self.generated.popleft()[1][-1]
                self._busy(_host("launch", host.LAUNCH), stack, record)
                self._launch(self.launches[id(record)][1], stack, record)
        elif kind == _Logged.COLLECTIVE:
            self._busy(_host(call, host.LAUNCH + host.LIBRARY_CALL, "collectives"), stack, record)
            self._launch(self._collective(record, entry), stack, record)
        elif kind in (_Logged.UPLOAD, _Logged.DOWNLOAD):
            cause = "uploads" if kind == _Logged.UPLOAD else "syncs"
            self._busy(_host("launch", host.LAUNCH, cause), stack, record)
            self._launch(transfers.copy(cause, size, bool(detail), rates), stack, record)
            if not (detail or (kind == _Logged.UPLOAD and size <= transfers.MOST_BUFFERED)):
                events.append(Event(Kind.SYNC, _host("wait", host.WAKE_UP, cause), stack, stream))
        elif kind in (_Logged.COPY, _Logged.FILL):
            name, moved = ("memcpy", 2 * size) if kind == _Logged.COPY else ("memset", size)
            if isinstance(entry, Op):
                is_fallback = convolutions.is_fallback(entry.call, kernels.libraries_in(entry.cuda))
                name = convolutions.FALLBACK if is_fallback else entry.call.short_name
            cost = self.costs.of(Sweep(name, "elementwise", 0, Traffic(moved)))
            self._busy(_host("launch", times * host.LAUNCH), stack, record)
            self._launch(replace(cost, seconds=times * cost.seconds), stack, record)
        elif kind == _Logged.SYNC:
            stream = stream if "Stream" in call else ALL_STREAMS
            wait = _host("wait", host.WAKE_UP, cause)
            events.append(Event(Kind.SYNC, wait, stack, stream, self._marker(record)))
        elif kind in (_Logged.EVENT, _Logged.WAIT):
            self._busy(_host("event", host.MARKER), stack, record)
            marking = Kind.RECORD if kind == _Logged.EVENT else Kind.WAIT
            events.append(Event(marking, stream=stream, marker=self._marker(record)))
        elif kind == _Logged.RELEASE:
            release = _host("cudaFree", times * host.RELEASE, "allocator")
            events.append(Event(Kind.SYNC, release, stack, ALL_STREAMS))
        elif kind == _Logged.REPLAY:
            self._busy(_host("graph launch", host.GRAPH_LAUNCH), stack)
            # The graph's first stream is now the one that replays it.
            captured = self.graphs[detail]
            events += (
                Event(e.kind, e.cost, e.place, stream, e.marker)
                if e.stream == captured[0].stream
                else e
                for e in captured
            )

    def _collective(self, record: CudaCall, entry: Op | Direct) -> Cost:
        """The sends of a group run beside its receives, so each costs what it adds to the whole."""
        gpu, call, ranks, local = self.costs.gpu, record.function, record.detail, record.local
        if call not in transfers.ONE_HOP:
            return transfers.collective(gpu, call, record.size, ranks, local)
        # In an all-to-all, one of the peers is this rank.
        alike = sum(e.function == call and e.kind == record.kind for e in entry.cuda)
        peers = ranks - (alike < ranks) or 1
        self.exchanged[call, True] += record.size * (local - 1) // peers
        self.exchanged[call, False] += record.size * (ranks - local) // peers
        sizes = (max(self.exchanged[e, own] for e in transfers.ONE_HOP) for own in (True, False))
        whole, before = transfers.exchange(gpu, call, *sizes), self.exchange_time
        self.exchange_time = whole.seconds
        return replace(whole, seconds=whole.seconds - before)

    def _busy(
        self, cost: Cost, stack: Stack, record: CudaCall | None = None, is_op: bool = False
    ) -> None:
        """What a graph captures costs the host nothing when it is replayed."""
        if not (record and record.graph):
            self.events.append(Event(Kind.HOST, cost, stack, marker=is_op))

    def _launch(self, cost: Cost, stack: Stack, record: CudaCall) -> None:
        _, graph, stream, *_ = record
        if graph:
            self.graphs[graph].append(Event(Kind.REPLAY, cost, stack, stream))
        else:
            self.events.append(Event(Kind.LAUNCH, cost, stack, stream))


def _dispatch(call: Call) -> Cost:
    """An op on the host's own tensors also takes the time of its work."""
    if not call.does_work:
        return _host(call.short_name, host.DISPATCH)
    cost = _host(call.short_name, host.DISPATCH + host.WORKING_OP)
    return replace(cost, seconds=cost.seconds + work) if (work := work_on_host(call)) else cost


def work_on_host(call: Call) -> float:
    if call.touches("cuda") or call.touches("meta") or not call.does_work:
        return 0
    return bytes_moved(call) / host.BANDWIDTH + (call.flops or 0) / host.FLOPS
