"""What the graphs of the steady steps cost, before and after the compiler has had them.

On XLA, FLOPs come from each graph before optimization, and repeated expressions and loop bodies
count once. Memory, aliasing and collectives come from the compiler's dump.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from torchgate.analysis.base import Measured
from torchgate.analysis.xla_graphs import Graph
from torchgate.model.fields import Number
from torchgate.model.names import DYNAMO_INPUT_SYNC
from torchgate.worker.lines import frames
from torchgate.worker.probes.probe import Probe, Step
from torchgate.worker.probes.xla.graphs import Graphs
from torchgate.worker.simulate import xla_replica
from torchgate.worker.torch_api.names import COMPILED_CALL, XLA_COMPILED_CALL

MAX_HASHES = 16


class GraphCosts(Probe):
    name = "graph_costs"
    figures = {"flops": 1, "output_bytes": 1, "largest_graph": 1}
    needs = (Graphs,)

    def start(self) -> None:
        self.graphs = self.observer.probe(Graphs)
        self.repeated = 0

    def end(self, step: Step) -> None:
        done: Counter[int] = Counter()
        for graph, stack in self.graphs.latest if step.steady else ():
            self.repeated += (done & graph.matmuls).total()
            done |= graph.matmuls
            functions = [frame[2] for frame in stack]
            start = functions.index(COMPILED_CALL.name) if COMPILED_CALL.name in functions else 0
            user = frames.keep_user(stack[start:])
            self.observer.lines.add(user, "executions", self.observer.hints.repeats)
            if functions[:1] == [XLA_COMPILED_CALL.name]:
                self.observer.lines.add(user, DYNAMO_INPUT_SYNC, self.observer.hints.repeats)

    def finish(self, steps: int) -> Measured:
        runs = self.graphs.steady_runs()
        totals: Counter[str] = Counter(flops=0, output_bytes=0)
        for graph, count in runs:
            totals["output_bytes"] += count * graph.output_bytes
            for dtype, flops in graph.flops.items():
                totals.update({"flops": count * flops, f"flops.{dtype}": count * flops})
        if self.repeated:
            totals["repeated_flops"] = self.repeated
        sizes = [(graph.size, count) for graph, count in runs]
        return Measured(
            cost={name: total / steps for name, total in totals.items()}
            | _largest_and_joined("largest_graph", "joined_ops", sizes, steps),
            graphs=tuple(graph.digest for graph, _ in runs[:MAX_HASHES]),
        )


class CompiledCosts(Probe):
    name = "compiler_dump"
    figures = dict.fromkeys(
        ("aliased_inputs", "aliased_bytes", "collectives", "compiled_memory"), 1
    )
    needs = (Graphs,)

    def finish(self, steps: int) -> Measured:
        runs = self.observer.probe(Graphs).steady_runs()
        if any(graph.aliased is None or graph.memory is None for graph, _ in runs):
            raise LookupError("the compiler's dump does not match the graphs that ran")
        totals = {
            "aliased_inputs": sum(n * len(graph.aliased or ()) for graph, n in runs),
            "aliased_bytes": sum(n * sum(graph.aliased or ()) for graph, n in runs),
            "collectives": sum(n * _collectives(graph) for graph, n in runs),
        }
        memory = [(graph.memory or 0, count) for graph, count in runs]
        return Measured(
            cost={name: total / steps for name, total in totals.items()}
            | _largest_and_joined("compiled_memory", "joined_memory", memory, steps)
        )


def _collectives(graph: Graph) -> int:
    """The compiler removes a simulated replica's collectives, since their group has one member."""
    return graph.traced_collectives if xla_replica.replicas() > 1 else graph.collectives or 0


def _largest_and_joined(
    largest: str, joined: str, runs: Sequence[tuple[int, int]], steps: int
) -> dict[str, Number]:
    """For a step of several graphs, their sum bounds the one graph that they could become."""
    most = max((amount for amount, _ in runs), default=0)
    together = sum(amount * count for amount, count in runs) / steps
    return {largest: most} | ({joined: together} if together > most else {})
