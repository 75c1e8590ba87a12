"""A steady step's estimated time and its collectives, from the programs that it runs."""

from __future__ import annotations

from collections import defaultdict
from functools import cache

from torchgate.model.fields import Number
from torchgate.virtual.cost import Estimate, estimate
from torchgate.virtual.journal import Program
from torchgate.worker import virtual_tpu
from torchgate.worker.probes.probe import Measured, Moot, Probe
from torchgate.worker.probes.tpu_programs import Programs, Run


@cache
def estimate_of(program: Program) -> Estimate:
    return estimate(program.optimized(), virtual_tpu.current().slice.generation)


class TpuCosts(Probe):
    name = "device_time"
    figures = dict.fromkeys(("device_time", "unestimated", "collectives", "collective_bytes"), 1)
    needs = (Programs,)

    def finish(self, steps: int) -> Measured:
        runs = self.watch.probe(Programs).steady
        if any(run.program.basis != "chip" for run in runs):
            raise Moot("the step does not fit the chip, so there is no program to estimate")
        totals: dict[str, Number] = defaultdict(int, dict.fromkeys(self.figures, 0))
        for run, count in runs.items():
            for name, value in self.costs(run.program).items():
                totals[name] += count * value
            self._charge_lines(run, count)
        cost = {name: total / steps for name, total in totals.items()}
        cost["unestimated"] = totals["unestimated"] / (totals["device_time"] or 1)
        return Measured(cost=cost)

    def costs(self, program: Program) -> dict[str, Number]:
        found = estimate_of(program)
        costs = {"device_time": found.seconds, "unestimated": found.seconds * found.unestimated}
        for name, kinds in (
            ("collectives", found.collectives),
            ("collective_bytes", found.collective_bytes),
        ):
            costs |= {name: sum(kinds.values())} | {f"{name}.{k}": n for k, n in kinds.items()}
        return costs

    def _charge_lines(self, run: Run, count: int) -> None:
        found = estimate_of(run.program)
        shares = (
            # A site's figures have two decimals.
            ("device_us", found.seconds_by_op, 1e6),
            ("collectives", found.collectives_by_op, 1),
            ("collective_bytes", found.collective_bytes_by_op, 1),
        )
        for figure, by_op, scale in shares:
            for op_name, value in by_op.items():
                self.watch.lines.add_per_step(run.stack_of(op_name), figure, count * value * scale)


class LazyTpuCosts(TpuCosts):
    """Adds which results reuse an input's buffer, in bytes on one chip."""

    figures = TpuCosts.figures | {"aliased_bytes": 1, "unaliased_bytes": 1}

    def costs(self, program: Program) -> dict[str, Number]:
        aliased, outputs = program.memory.aliased, program.memory.outputs
        reuse = {"aliased_bytes": aliased, "unaliased_bytes": max(outputs - aliased, 0)}
        return super().costs(program) | reuse
