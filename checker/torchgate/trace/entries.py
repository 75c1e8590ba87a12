"""A trace: for each steady step, its ops, its compiled calls and what it asked of a GPU."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from torchgate.trace.calls import Call
from torchgate.trace.stacks import Stack
from torchgate.virtual.cuda.records import Kind

# A storage's age is not told apart beyond so many ops.
MAX_AGE = 8


class CudaCall(NamedTuple):
    """One of the virtual GPU's records. `Kind` says what `size` and `detail` hold."""

    kind: int
    # The CUDA graph that captured it, or 0.
    graph: int
    stream: int
    size: int
    detail: int
    function: str
    # An op's equal kernels, copies or fills are one record, if no other kind comes between.
    times: int = 1


class Op(NamedTuple):
    call: Call
    stack: Stack
    backward: bool = False
    in_other_thread: bool = False
    # Whether it was called under torch.compile, by Inductor's code, or by a graph that a backend
    # such as aot_eager runs one op at a time.
    compiled: bool = False
    in_generated_code: bool = False
    in_captured_graph: bool = False
    # The op that made its first input, and the lines that made any operand which widens the rest.
    maker: str | None = None
    wide_from: tuple[Stack, ...] = ()
    # On a virtual GPU: the CUDA graph that captured it, and its calls of CUDA.
    graph: int = 0
    cuda: tuple[CudaCall, ...] = ()
    # For each input, how many ops with kernels ago its storage was last used. It is 0 if a later
    # input has the same storage.
    ages: tuple[int, ...] = ()


class Direct(NamedTuple):
    """Calls of CUDA that belong to no op, such as a sync or the launch of a Triton kernel."""

    stack: Stack
    cuda: tuple[CudaCall, ...]
    in_generated_code: bool = False
    # The bytes of the tensors that the user's own Triton kernel was given.
    given: int = 0


class CompiledCall(NamedTuple):
    """A graph of Inductor's begins to run."""

    stack: Stack
    # For each generated kernel, in order: its bytes, and the lines that were fused into it.
    kernels: tuple[tuple[int, tuple[Stack, ...]], ...]


Entry = Op | Direct | CompiledCall


@dataclass
class Trace:
    """Its properties must not be read until it is whole."""

    device: str
    steps: list[list[Entry]] = field(default_factory=list)
    # From before those, all that a CUDA graph may have captured.
    earlier: list[Entry] = field(default_factory=list)
    # One step's Python calls, in the order in which their lines first ran.
    python_calls: dict[Stack, int] = field(default_factory=dict)
    # What a FLOP formula raised. Its call was recorded without FLOPs.
    formula_error: Exception | None = None

    @cached_property
    def counted(self) -> Counter[Entry]:
        """How often each entry occurs in the steady steps."""
        return Counter(chain.from_iterable(self.steps))

    @cached_property
    def dispatched(self) -> Counter[Op]:
        return Counter({each: n for each, n in self.counted.items() if isinstance(each, Op)})

    @cached_property
    def executed(self) -> Counter[Op]:
        """The dispatched ops, and those that CUDA graphs ran again."""
        found = self.dispatched.copy()
        for replay, graph, times in self.replays():
            for op, n in self.captured[graph].items():
                if op.call.touches(self.device):
                    own = op._replace(
                        in_generated_code=replay.in_generated_code, in_captured_graph=False
                    )
                    found[own] += n * times
        return found

    def replays(self) -> Iterator[tuple[Direct, int, int]]:
        """Each replay of a CUDA graph, with the graph's number and how often it occurs."""
        for entry, times in self.counted.items():
            if isinstance(entry, Direct):
                yield from ((entry, e.detail, times) for e in entry.cuda if e.kind == Kind.REPLAY)

    @cached_property
    def captured(self) -> dict[int, Counter[Op]]:
        """By CUDA graph."""
        found: dict[int, Counter[Op]] = defaultdict(Counter)
        for entry, times in (Counter(self.earlier) + self.counted).items():
            if isinstance(entry, Op) and entry.graph:
                found[entry.graph][entry] = times
        return found
