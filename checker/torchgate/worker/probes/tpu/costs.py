"""What a steady step's programs take on one chip of a virtual TPU."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

from torchgate.analysis.base import Measured
from torchgate.estimate.tpu.program import Estimate, Work
from torchgate.estimate.tpu.tiles import padded_size
from torchgate.model.fields import Number
from torchgate.model.snapshot import Fit
from torchgate.worker.probes.probe import Probe
from torchgate.worker.probes.tpu.executions import Executions
from torchgate.worker.simulate import virtual


def figures_of(work: Work) -> Iterator[tuple[str, Number]]:
    if work.collective:
        yield f"collectives.{work.name}", work.times
        yield f"collective_bytes.{work.name}", work.times * work.collective.size


def _replicated(estimate: Estimate) -> int:
    return sum(padded_size(each.array) for each in estimate.arguments if each.is_replicated)


class ProgramCosts(Probe):
    name = "programs"
    figures = dict.fromkeys(
        ("collectives", "collective_bytes", "device_memory", "replicated_bytes"), 1
    )
    needs = (Executions,)

    def finish(self, steps: int) -> Measured:
        executions = self.observer.probe(Executions)
        cost: dict[str, Number] = defaultdict(int, dict.fromkeys(self.figures, 0))
        for execution, count in executions.counted():
            for work in execution.estimate.work:
                for part, amount in figures_of(work):
                    for name in (part, part.partition(".")[0]):
                        cost[name] += amount * count / steps
            cost["replicated_bytes"] = max(
                cost["replicated_bytes"], _replicated(execution.estimate)
            )
        if not (highest := executions.highest()):
            return Measured(cost=dict(cost))
        cost["device_memory"] = highest.peak
        cost["device_memory.buffers"] = highest.buffers
        cost["device_memory.temporaries"] = highest.peak - highest.buffers
        cost["barriers"] = highest.estimate.barriers
        every = (each for step in executions.steps for each in step)
        certain = max(each.buffers + each.estimate.new_results for each in every)
        return Measured(cost=dict(cost), fit=Fit(virtual.chip().memory, certain))


class Aliases(Probe):
    """In bytes of whole arrays, as the graphs' outputs are."""

    name = "aliases"
    figures = {"aliased_inputs": 1, "aliased_bytes": 1}
    needs = (Executions,)

    def finish(self, steps: int) -> Measured:
        totals: Counter[str] = Counter(dict.fromkeys(self.figures, 0))
        for execution, count in self.observer.probe(Executions).counted():
            totals["aliased_inputs"] += count * len(execution.estimate.aliased)
            totals["aliased_bytes"] += count * sum(execution.estimate.aliased)
        return Measured(cost={name: total / steps for name, total in totals.items()})
