"""Groups a computation's instructions into kernels. Only a kernel's results reach memory."""

from __future__ import annotations

from dataclasses import dataclass, field

from torchgate.estimate.tpu.tiles import result_size
from torchgate.model.hlo import Computation, Instruction

# These only name memory that exists already.
VIEWS = {
    *("parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier"),
    *("after-all", "add-dependency", "domain", "partition-id", "replica-id"),
    *("send-done", "recv-done"),
}
MATMULS = {"dot", "convolution"}
REDUCTIONS = {"reduce", "reduce-window"}
SLICES = {"slice", "dynamic-slice"}
TRANSCENDENTAL = {
    *("exponential", "exponential-minus-one", "log", "log-plus-one", "logistic", "tanh", "erf"),
    *("sqrt", "rsqrt", "cbrt", "power", "sine", "cosine", "tan", "atan2", "divide", "remainder"),
    *("acos", "acosh", "asin", "asinh", "atanh", "sinh", "cosh"),
}
ELEMENTWISE = TRANSCENDENTAL | {
    *("add", "subtract", "multiply", "negate", "abs", "sign", "minimum", "maximum", "clamp"),
    *("floor", "ceil", "round-nearest-afz", "round-nearest-even", "is-finite", "compare", "select"),
    *("and", "or", "xor", "not", "shift-left", "shift-right-logical", "shift-right-arithmetic"),
    *("popcnt", "count-leading-zeros", "convert", "bitcast-convert", "reduce-precision"),
    *("stochastic-convert", "complex", "real", "imag", "copy", "map"),
}
# Each element of the result comes from one element of the operand, and all are used.
_ONE_TO_ONE = ELEMENTWISE | {"reshape", "transpose"}
_FUSIBLE = _ONE_TO_ONE | SLICES | {"broadcast", "iota", "pad", "concatenate", "reverse"}
_TAKES_PRODUCERS = _FUSIBLE | MATMULS | REDUCTIONS | {"dynamic-update-slice"}
# A value is computed again in each kernel that needs it if that takes at most so many
# instructions, and reads hardly more than the value's own size.
_MOST_REPEATED = 16
_READ_MARGIN = 1.125
_SMALL = 4096


@dataclass(eq=False)
class Kernel:
    root: Instruction
    # The place of its root in the computation.
    position: int
    members: set[Instruction] = field(default_factory=set)
    outputs: list[Instruction] = field(default_factory=list)
    # The members that are computed element by element on the way to the root.
    epilogue: set[Instruction] = field(default_factory=set)
    matmul: Instruction | None = None
    # The matmul, and the members that it reads.
    prologue: set[Instruction] = field(default_factory=set)
    # In the computation's order.
    body: list[Instruction] = field(default_factory=list)
    inputs: list[Instruction] = field(default_factory=list)

    @property
    def is_view(self) -> bool:
        return self.root.opcode in VIEWS or all(each.opcode == "reshape" for each in self.body)


def kernels_of(computation: Computation) -> list[Kernel]:
    """Each comes after those whose results it reads."""
    cheap = _cheap_to_repeat(computation)
    hosts: dict[Instruction, list[Kernel]] = {}
    kernels = []
    for position, value in reversed(list(enumerate(computation.instructions))):
        users = [user for user in value.users if user in hosts]
        has_effect = value.opcode in ("parameter", "send") or "side_effect=true" in value.attributes
        if not (users or has_effect or value is computation.root):
            continue
        around = list(dict.fromkeys(kernel for user in users for kernel in hosts[user]))
        first = min(around, key=lambda kernel: kernel.position, default=None)
        if _is_repeated_in(value, users, around, value in cheap):
            hosts[value] = around
        elif first and _joins(value, first):
            hosts[value] = [first]
            if around[1:]:
                first.outputs.append(value)
        else:
            kernels.append(Kernel(value, position, outputs=[value]))
            hosts[value] = kernels[-1:]
        for kernel in hosts[value]:
            _add(value, kernel)
    for kernel in kernels:
        kernel.body.reverse()
        operands = (operand for member in kernel.body for operand in member.operands)
        kernel.inputs = [each for each in dict.fromkeys(operands) if each not in kernel.members]
    return kernels[::-1]


def _takes(user: Instruction, value: Instruction) -> bool:
    updates_it = user.opcode == "dynamic-update-slice" and user.operands[0] is value
    return user.opcode in _TAKES_PRODUCERS and not updates_it


def _is_repeated_in(
    value: Instruction, users: list[Instruction], around: list[Kernel], cheap: bool
) -> bool:
    """A matmul reads its operands many times, so it takes in only what is cheap."""
    if value.opcode not in _FUSIBLE or not users or not all(_takes(u, value) for u in users):
        return False
    return cheap or (len(around) == 1 and around[0].prologue.isdisjoint(users))


def _joins(value: Instruction, kernel: Kernel) -> bool:
    """Whether a kernel can compute the whole value as it goes, and so also write it out."""
    if not (value.opcode in _FUSIBLE or (value.opcode in MATMULS and not kernel.matmul)):
        return False
    return all(
        user in kernel.epilogue and (user.opcode in _ONE_TO_ONE or user.opcode == "reduce")
        for user in value.users
        if user in kernel.members
    )


def _add(value: Instruction, kernel: Kernel) -> None:
    users = [user for user in value.users if user in kernel.members]
    if value.opcode in MATMULS:
        kernel.matmul = value
    if value.opcode in MATMULS or not kernel.prologue.isdisjoint(users):
        kernel.prologue.add(value)
    elif value is kernel.root or _joins(value, kernel):
        kernel.epilogue.add(value)
    kernel.members.add(value)
    kernel.body.append(value)


def _cheap_to_repeat(computation: Computation) -> set[Instruction]:
    cheap = set()
    # For a value that may stay out of memory: its instructions, and the bytes that they read.
    work: dict[Instruction, tuple[int, dict[Instruction, float]]] = {}
    for value in computation.instructions:
        if value.opcode not in _FUSIBLE:
            continue
        count = int(value.opcode in ELEMENTWISE)
        reads: dict[Instruction, float] = {}
        for operand in dict.fromkeys(value.operands):
            own, sources = work.get(operand) or (0, {operand: float(result_size(operand))})
            share = min(value.elements / (operand.elements or 1), 1)
            count += own
            reads |= {source: share * size for source, size in sources.items()}
        if count <= _MOST_REPEATED:
            if sum(reads.values()) <= _READ_MARGIN * result_size(value) + _SMALL:
                cheap.add(value)
            if value in cheap or len(value.users) == 1:
                work[value] = count, reads
    return cheap
