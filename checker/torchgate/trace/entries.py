"""What a trace is made of: ops, calls of CUDA, compiled graphs, allocations and counted events."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from torchgate.estimate.gpu.kernels import TritonLaunch
from torchgate.estimate.gpu.triton import ir
from torchgate.model.chips import KernelCost
from torchgate.trace.calls import Call, Tensor
from torchgate.trace.stacks import Stack

# The tally that holds torch's own peak of allocated bytes, since the tally before it.
ALLOCATOR_PEAK = "allocator_peak"
# The tally that holds the nanoseconds of a line's own work on the host in a step, as measured.
HOST_WORK = "host_work"


class CudaCall(NamedTuple):
    """One of the virtual GPU's records. `Kind` says what `size` and `detail` hold."""

    kind: int
    # The CUDA graph that captured it, or 0.
    graph: int
    stream: int
    size: int
    detail: int
    function: str
    # Equal kernels, copies, fills or releases are one record, if no other kind comes between.
    times: int = 1
    # Of a collective: how many of its group share this rank's links, with this rank.
    local: int = 0
    # At the end of an op that a custom op called: that op.
    inner: Call | None = None
    # Of a kernel: its IR and arguments, or a digest of its source, and what `kernel_cost` gave.
    triton: TritonLaunch | None = None
    code: int = 0
    declared: KernelCost | str | None = None

    @property
    def name(self) -> str:
        """A kernel's, without C++'s namespaces and types."""
        name, rest = self.function, re.sub(r"^_ZN?L?", "", self.function)
        while rest != self.function and (length := re.match(r"\d+", rest)):
            name, rest = rest[length.end() : (end := length.end() + int(length[0]))], rest[end:]
            rest *= self.function.startswith("_ZN")
        return name

    @property
    def arguments(self) -> dict[str, Any]:
        """What a declared cost of a kernel can use. `threads` are those of all blocks."""
        if not (own := self.triton):
            return {"blocks": self.detail, "threads": self.size}
        named = zip(ir.parsed(own.code).parameters, own.arguments, strict=True)
        blocks = math.prod(own.grid)
        numbers = {name[1:]: value for (name, _), value in named if isinstance(value, int)}
        return {"blocks": blocks, "threads": blocks * own.threads} | numbers


class Origin(NamedTuple):
    """The op that made a tensor. A view has the origin of its base."""

    op: str
    stack: Stack


class Op(NamedTuple):
    call: Call
    stack: Stack
    backward: bool = False
    in_other_thread: bool = False
    grad_enabled: bool = False
    # Whether it was called under torch.compile, by Inductor's code, or by a graph that a backend
    # such as aot_eager runs one op at a time.
    compiled: bool = False
    in_generated_code: bool = False
    in_captured_graph: bool = False
    # For each input, if it is known.
    origins: tuple[Origin | None, ...] = ()
    # If its result depends on no input of the step: a hash of the ops and arguments that made it.
    recipe: int = 0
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


@dataclass(frozen=True, eq=False)
class CompiledCall:
    """A graph of Inductor's begins to run."""

    stack: Stack
    # For each generated kernel, in order: its bytes, and the lines that were fused into it.
    kernels: tuple[tuple[int, tuple[Stack, ...]], ...]
    # The ops that Inductor was given, with this call's shapes.
    ops: tuple[Op, ...] = ()


class Allocation(NamedTuple):
    """It has the stack that asked for the memory, also when that is freed."""

    stack: Stack
    # Negative when it is freed.
    size: int
    # Whether torch's allocator took it from the driver, rather than a tensor from the allocator.
    is_reserved: bool = False


class Tally(NamedTuple):
    """Something that a probe has counted, such as a host sync or a warning."""

    stack: Stack
    figure: str
    amount: int = 1
    # The name of the call, or the text of a clue.
    text: str = ""


class Batch(NamedTuple):
    """A loader hands over a batch. The stack is where the loader was made."""

    stack: Stack
    samples: int
    # Of its largest tensor.
    elements: int
    # How many ranks read different data, if its sampler says.
    shards: int = 0


class ModelCall(NamedTuple):
    """An outermost module or compiled function is called on data."""

    stack: Stack
    # Models are numbered as they are first called.
    model: int
    # Its first input, and the elements of its largest.
    input: Tensor
    elements: int
    # Whether autograd is on, and whether the model has parameters that need it.
    grad_enabled: bool
    is_trainable: bool
    # Whether this step has called it on the same memory before.
    is_repeat: bool
    # What the workload's `samples` function says of its first argument.
    samples: int | None = None


Entry = Op | Direct | CompiledCall | Allocation | Tally | Batch | ModelCall
