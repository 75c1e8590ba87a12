"""FLOPs of the dispatched ops: matmuls, convolutions and the attention kernels made of them."""

from __future__ import annotations

from collections import Counter

from torchgate.model.snapshot import Note
from torchgate.worker.lines import frames
from torchgate.worker.lines.frames import Stack
from torchgate.worker.lines.line_costs import Naming
from torchgate.worker.probes.common.dispatch import Dispatch
from torchgate.worker.probes.common.offsets import with_offsets_on_host
from torchgate.worker.probes.events import Op
from torchgate.worker.probes.probe import Measured, Probe
from torchgate.worker.torch_api import ops
from torchgate.worker.torch_api.flop_formulas import flops_of, may_be_heavy
from torchgate.worker.torch_api.tensors import dtype_name

MAX_NOTES = 5


class Flops(Probe):
    name = "flops"
    figures = {"flops": 4}
    needs = (Dispatch,)

    def start(self) -> None:
        self.totals: Counter[str] = Counter(flops=0)
        self.uncounted: dict[str, Stack] = {}

    def after_op(self, op: Op) -> None:
        observer = self.observer
        if not (observer.step.steady and op.touches(observer.device)):
            return
        if flops := flops_of(with_offsets_on_host(op)):
            self.totals.update({"flops": flops, part_of(op): flops})
            observer.lines.add_per_step(op.stack, part_of(op), flops)
            observer.lines.name(op.stack, op.name, Naming.FLOPS, flops)
        elif flops is None and may_be_heavy(op.name):
            self.uncounted.setdefault(op.name, op.stack)

    after_replayed_op = after_op

    def finish(self, steps: int) -> Measured:
        notes = (
            Note("not-counted", f"the FLOPs of {name} are not counted", "", frames.locations(at, 1))
            for name, at in self.uncounted.items()
        )
        return Measured(
            cost={name: total / steps for name, total in self.totals.items()},
            notes=tuple(notes)[:MAX_NOTES],
        )


class TracedFlops(Flops):
    """On a lazy device the graphs give the FLOPs. What they have beyond these was done twice."""

    figures = {"traced_flops": 3}

    def finish(self, steps: int) -> Measured:
        return Measured(cost={"traced_flops": self.totals["flops"] / steps})


def part_of(op: Op) -> str:
    """By the type that is multiplied. What the product is added to may have another."""
    return f"flops.{dtype_name(op.inputs[ops.MATMULS.get(op.name, 0)].dtype)}"
