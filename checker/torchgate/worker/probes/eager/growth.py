"""Tensors and autograd graphs that pile up from step to step.

A window or a cache that is still filling looks the same, so a suspect gets further steps in which
to stop, and the container that holds it is asked for its bound.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any

from torchgate.analysis.base import Measured
from torchgate.analysis.memory import held_by_line
from torchgate.analysis.work import work_in
from torchgate.model.snapshot import Clue
from torchgate.trace.stacks import Stack
from torchgate.worker.lines import frames, live_tensors
from torchgate.worker.probes.common.recorder import Ops, Recorder, Storages
from torchgate.worker.probes.common.trends import MAX_STEPS, is_growing, rises
from torchgate.worker.probes.eager import containers
from torchgate.worker.probes.probe import Probe, Step
from torchgate.worker.torch_api import names
from torchgate.worker.torch_api.tensors import is_compilers

# About what one node of an autograd graph takes on the host.
NODE_BYTES = 512
# Less than this in a step, such as a few detached losses, is not worth further steps.
SMALL = 256
# The further steps end at MAX_STEPS or at these, which count work and so repeat exactly.
MAX_OPS = 60_000
MAX_BYTES = 4 << 30
MAX_KEPT = 1 << 30
MIN_STEPS = 2
MAX_EXAMPLES = 6


class Growth(Probe):
    name = "growth"
    figures = {"memory_growth": 1}
    needs = (Recorder, Ops, Storages)

    def start(self) -> None:
        self.storages = self.observer.probe(Storages)
        self.recorder = self.observer.probe(Recorder)
        # The bytes that each line's tensors hold, up to a position in the trace.
        self.held: Counter[Stack] = Counter()
        self.position = 0
        self.samples: list[Counter[Stack]] = []
        self.graphs: set[Stack] = set()
        self.steps = 0
        self.suspects: list[Stack] = []
        self.filling_lines: dict[Stack, Stack] = {}
        self.referred: set[Stack] = set()
        self.filling: containers.FillTracer | None = None
        self.ops = self.bytes = 0
        self.cleanup.callback(self.returned)

    def start_steady(self) -> None:
        self._sample()

    def begin(self, step: Step) -> None:
        if self.steps and len(self.samples) == self.steps + 1:
            found, self.referred = containers.of(self._examples())
            self.filling = containers.FillTracer(found)

    def returned(self) -> None:
        if self.filling:
            grown, self.filling = self.filling.stop(), None
            self._classify_containers(grown)

    def end(self, step: Step) -> None:
        if self.steps:
            work = work_in(self.recorder.trace, self.recorder.trace.steps[-1])
            self.ops += work.ops.total()
            self.bytes += work.bytes.total() // 2
        if self.samples:
            self._sample()

    def wants_step(self) -> bool:
        if not self.steps:
            self.steps = len(self.samples) - 1
            self.suspects = list(self.samples[-1] - self.samples[0])
        self.suspects = [each for each in self.suspects if is_growing(self._series(each))]
        further = len(self.samples) - 1 - self.steps
        kept = self.samples[-1].total() - self.samples[0].total()
        spent = further >= MAX_STEPS or self.ops > MAX_OPS or self.bytes > MAX_BYTES
        large = sum(map(self._rate, self.suspects)) > SMALL
        return large and (further < MIN_STEPS or not (spent or kept > MAX_KEPT))

    def finish(self, steps: int) -> Measured:
        leaks = [each for each in self.suspects if len(rises(self._series(each))) > 1]
        leaks.sort(key=self._rate, reverse=True)
        for stack in leaks:
            self.observer.lines.add(stack, "memory_growth", round(self._rate(stack), 2))
        clues = {}
        for stack in sorted(leaks, key=lambda each: each not in self.referred):
            what = "with their autograd graphs " if stack in self.graphs else ""
            if filling_line := self.filling_lines.get(stack):
                made = [frames.location(frame, "made at") for frame in stack[:1]]
                text = f"Tensors pile up {what}in a container that this line fills."
                clues[filling_line] = Clue(
                    "memory_growth", text, (frames.location(filling_line[0]), *made)
                )
            elif stack in self.graphs and stack in self.referred and not self.filling_lines:
                text = "This result keeps the autograd graphs of all earlier steps alive."
                clues[stack] = Clue("memory_growth", text, frames.locations(stack, 1))
        return Measured(
            cost={"memory_growth": sum(map(self._rate, leaks))}, clues=tuple(clues.values())[:5]
        )

    def _series(self, stack: Stack) -> list[int]:
        return [sample[stack] for sample in self.samples]

    def _rate(self, stack: Stack) -> float:
        return (self.samples[self.steps][stack] - self.samples[0][stack]) / self.steps

    def _roots(self) -> list[tuple[Any, Any, Stack]]:
        """Each tensor that leads to a graph, with its node and that node's line. Oldest first.

        A view's node is made anew when it is asked for. A compiler keeps tensors of its own.
        """
        ops, is_real = self.observer.probe(Ops), not self.observer.hints.shapes_only
        with names.WITHOUT_FUNCTION_MODES():
            own = (e for e in live_tensors.find() if not (is_real and is_compilers(e)))
            found = [(e, node) for e in own if not names.is_view(e) and (node := e.grad_fn)]
        found.sort(key=lambda each: names.node_number(each[1]))
        return [(each, node, ops.stack_of_node(names.node_number(node))) for each, node in found]

    def _sample(self) -> None:
        since, self.position = self.position, self.recorder.mark()
        self.held.update(held_by_line(self.recorder.trace, range(since, self.position)))
        sample = +self.held
        seen: set[Any] = set()
        for _, root, stack in self._roots():
            before, waiting = len(seen), [root]
            while waiting:
                if (node := waiting.pop()) is not None and node not in seen:
                    seen.add(node)
                    waiting += (parent for parent, _ in node.next_functions)
            if len(seen) > before:
                sample[stack] += NODE_BYTES * (len(seen) - before)
                self.graphs.add(stack)
        self.ops += len(seen) // 20 if self.steps else 0
        self.samples.append(sample)

    def _examples(self) -> dict[Stack, list[Any]]:
        """A few tensors of each suspect line, views of them included."""
        found: dict[Stack, list[Any]] = defaultdict(list)
        with names.WITHOUT_FUNCTION_MODES():
            stored = [(e, held.stack) for e in live_tensors.find() if (held := self.storages.of(e))]
        for tensor, stack in (*stored, *((each[0], each[2]) for each in self._roots())):
            if stack in self.suspects:
                found[stack][:] = [*found[stack][1 - MAX_EXAMPLES :], tensor]
        return found

    def _classify_containers(self, grown: list[containers.Container[Stack]]) -> None:
        bounded = {stack for holder in grown if holder.is_bounded for stack in holder.keys}
        # A bounded cache keeps its entries in a dictionary of its own.
        inner = {holder.filled_at for holder in grown if holder.is_bounded}
        for holder in grown:
            if not holder.is_bounded and holder.filled_at not in inner:
                bounded -= holder.keys
                self.filling_lines = (
                    dict.fromkeys(holder.keys, holder.filled_at) | self.filling_lines
                )
        self.suspects = [each for each in self.suspects if each not in bounded]
        # What only autograd refers to lives as long as the results that were kept.
        if bounded and not self.referred.intersection(self.suspects):
            self.suspects = []
