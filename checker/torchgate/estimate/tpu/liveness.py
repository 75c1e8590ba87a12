"""Orders a computation's kernels so that they need little memory, and finds their peak."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from torchgate.estimate.tpu.fusion import ELEMENTWISE, Kernel
from torchgate.estimate.tpu.offloading import is_on_host
from torchgate.estimate.tpu.tiles import padded_size
from torchgate.model.hlo import Instruction

_IN_PLACE = {"dynamic-update-slice", "scatter", "all-reduce", "sort", "while"}


@dataclass(frozen=True, eq=False)
class Buffer:
    maker: Instruction
    size: int


@dataclass(eq=False)
class _Node:
    kernel: Kernel
    producers: list[_Node]
    # Temporaries only.
    reads: list[Buffer]
    writes: list[Buffer]
    # Those of its reads that it can overwrite, if nothing needs them afterwards.
    reusable: list[Buffer]
    # What a loop or a branch needs inside.
    inner: Sequence[Buffer]
    depth: int
    consumers: list[_Node] = field(default_factory=list)


@dataclass(frozen=True)
class Schedule:
    order: tuple[Kernel, ...]
    # The bytes of temporaries while each kernel runs, and the temporaries at the highest.
    levels: tuple[int, ...]
    at_peak: tuple[Buffer, ...]


# Given the bytes that a kernel would write, read and free: whether to run it as soon as it can.
_Eagerness = Callable[[int, int, int], bool]
_POLICIES: tuple[_Eagerness, ...] = (
    lambda written, read, freed: written <= freed,
    lambda written, read, freed: written <= read,
    lambda written, read, freed: read > 0,
)


def schedule(
    kernels: Sequence[Kernel],
    root: Instruction,
    in_place: Collection[int],
    inner: Mapping[Kernel, Sequence[Buffer]],
) -> Schedule:
    """The results at the positions `in_place` are written over arguments, and so take nothing.

    Like the compiler, it tries several orders and keeps the one with the lowest peak.
    """
    nodes, results = _nodes(kernels, root, in_place, inner)
    demanded = _depth_first(nodes, root)
    runs = [_Run(nodes, results) for _ in _POLICIES]
    for run, policy in zip(runs, _POLICIES, strict=True):
        for node in demanded:
            run.start(node, policy)
    best = min(runs, key=lambda run: max(run.levels, default=0))
    return Schedule(tuple(node.kernel for node in best.order), tuple(best.levels), best.at_peak())


def _nodes(
    kernels: Sequence[Kernel],
    root: Instruction,
    in_place: Collection[int],
    inner: Mapping[Kernel, Sequence[Buffer]],
) -> tuple[list[_Node], list[Buffer]]:
    held: dict[Instruction, list[Buffer]] = {}
    for kernel in kernels:
        for output in kernel.outputs:
            shared = _shared(kernel, held) if output is kernel.root else {}
            held[output] = [
                shared.get(index) or Buffer(output, 0 if kernel.is_view else _size(output, index))
                for index in range(len(output.arrays))
            ]
    free = {held[root][index] for index in in_place}

    def temporaries(values: Sequence[Instruction]) -> list[Buffer]:
        every = dict.fromkeys(buffer for value in values for buffer in held[value])
        return [buffer for buffer in every if buffer.size and buffer not in free]

    made: dict[Instruction, _Node] = {}
    nodes = []
    for kernel in kernels:
        producers = list(dict.fromkeys(made[each] for each in kernel.inputs))
        is_real = not kernel.is_view
        node = _Node(
            kernel,
            producers,
            temporaries(kernel.inputs) if is_real else [],
            [each for each in temporaries(kernel.outputs) if each.maker in kernel.members],
            temporaries([each for each in kernel.inputs if is_real and _overwrites(kernel, each)]),
            inner.get(kernel, ()),
            max((each.depth for each in producers), default=0) + is_real,
        )
        for producer in producers:
            producer.consumers.append(node)
        made |= dict.fromkeys(kernel.outputs, node)
        nodes.append(node)
    return nodes, temporaries([root])


def _size(value: Instruction, index: int) -> int:
    return 0 if is_on_host(value, index) else padded_size(value.arrays[index])


def _shared(kernel: Kernel, held: Mapping[Instruction, list[Buffer]]) -> dict[int, Buffer]:
    """By position, the arrays of a result that are an operand's own memory."""
    root = kernel.root
    if root.opcode == "get-tuple-element":
        whole, index = root.operands[0], root.numbers("index")[0]
        return dict(enumerate(held[whole][sum(whole.parts[:index]) :]))
    if kernel.is_view:
        operands = kernel.body[0].operands
        return dict(enumerate(buffer for operand in operands for buffer in held[operand]))
    if root.opcode == "while" and (result := root.calls[-1].root).opcode == "tuple":
        starts = [sum(root.parts[:index]) for index in range(len(root.parts))]
        return {
            starts[index]: held[root.operands[0]][starts[index]]
            for index, each in enumerate(result.operands)
            if each.opcode == "get-tuple-element"
            and each.operands[0].opcode == "parameter"
            and each.numbers("index") == [index]
        }
    return {}


def _overwrites(kernel: Kernel, value: Instruction) -> bool:
    users = [each for each in value.users if each in kernel.members]
    return kernel.root.opcode in _IN_PLACE or all(
        each in kernel.epilogue and each.opcode in ELEMENTWISE for each in users
    )


def _depth_first(nodes: Sequence[_Node], root: Instruction) -> list[_Node]:
    """The results that are ready soonest come first, and of operands the deepest."""
    last = next(node for node in nodes if node.kernel.root is root)
    order, seen = [], set()
    for start in (*sorted(last.producers, key=lambda node: node.depth), *nodes):
        path: list[tuple[_Node | None, Iterator[_Node]]] = [(None, iter([start]))]
        while path:
            if following := next((each for each in path[-1][1] if each not in seen), None):
                seen.add(following)
                deepest = sorted(following.producers, key=lambda node: -node.depth)
                path.append((following, iter(deepest)))
            elif finished := path.pop()[0]:
                order.append(finished)
    return order


class _Run:
    def __init__(self, nodes: Sequence[_Node], results: Sequence[Buffer]) -> None:
        self.uses = Counter(buffer for node in nodes for buffer in node.reads) + Counter(results)
        self.waiting = {node: len(node.producers) for node in nodes}
        self.order: list[_Node] = []
        self.levels: list[int] = []
        self.level = 0
        # The first and the last place in the order at which each buffer is counted.
        self.spans: dict[Buffer, list[int]] = {}
        self.end = len(nodes)
        for node in nodes:
            if not node.producers and node.kernel.is_view:
                self.start(node, lambda *_: False)

    def start(self, demanded: _Node, is_worth_it: _Eagerness) -> None:
        """Run a kernel, and then those that it makes ready and that should not wait."""
        pending = [demanded]
        while pending:
            node = pending.pop()
            if self.waiting.get(node) == 0 and (
                node is demanded or node.kernel.is_view or is_worth_it(*self._bytes(node))
            ):
                del self.waiting[node]
                self._run(node)
                for consumer in node.consumers:
                    self.waiting[consumer] -= 1
                pending += reversed(node.consumers)

    def at_peak(self) -> tuple[Buffer, ...]:
        place = self.levels.index(max(self.levels))
        alive = (each for each, (first, last) in self.spans.items() if first <= place <= last)
        return *alive, *self.order[place].inner

    def _bytes(self, node: _Node) -> tuple[int, int, int]:
        dying = [buffer for buffer in node.reads if self.uses[buffer] == 1]
        written, read, freed = (
            sum(b.size for b in each) for each in (node.writes, node.reads, dying)
        )
        return written, read, freed

    def _run(self, node: _Node) -> None:
        place = len(self.order)
        self.order.append(node)
        self.uses.subtract(node.reads)
        sizes = [buffer.size for buffer in node.writes]
        for buffer in node.reusable:
            if not self.uses[buffer] and buffer.size in sizes:
                sizes.remove(buffer.size)
                self._free(buffer, place - 1)
        for buffer in node.writes:
            self.spans[buffer] = [place, self.end]
            self.level += buffer.size
        self.levels.append(self.level + sum(buffer.size for buffer in node.inner))
        for buffer in (*node.reads, *node.writes):
            if not self.uses[buffer] and self.spans[buffer][1] == self.end:
                self._free(buffer, place)

    def _free(self, buffer: Buffer, last: int) -> None:
        self.spans[buffer][1] = last
        self.level -= buffer.size
