"""TorchTPU's compiles, syncs and transfers, as the virtual TPU's plugin sees them."""

from __future__ import annotations

from torchgate.model.counts import Reading
from torchgate.worker import virtual_tpu
from torchgate.worker.line_costs import Naming
from torchgate.worker.op import Op
from torchgate.worker.probes.dispatch import Dispatch
from torchgate.worker.probes.probe import Probe

# figure: the journal's total
_TRAFFIC = {
    "host_syncs": "reads",
    "bytes_from_device": "read_bytes",
    "transfers_to_device": "uploads",
    "bytes_to_device": "upload_bytes",
}


def _traffic() -> dict[str, int]:
    totals = virtual_tpu.current().journal.totals()
    return {figure: getattr(totals, field) for figure, field in _TRAFFIC.items()}


class TpuCounts(Probe):
    """Executions are left out: each eager op is one, so any refactor would move them."""

    name = "tpu_counts"
    figures = dict.fromkeys(("compiles", "warmup_compiles", *_TRAFFIC), 1)

    def read(self, reading: Reading) -> None:
        reading.counts.update(_traffic(), compiles=virtual_tpu.current().journal.totals().compiles)


class TpuCountLines(Probe):
    name = "lines"
    needs = (Dispatch,)

    def before_op(self) -> None:
        self.before = _traffic()

    def after_op(self, op: Op) -> None:
        for figure, total in _traffic().items() if self.watch.step.steady else ():
            if moved := total - self.before[figure]:
                self.watch.lines.add(op.stack, figure, moved)
                self.watch.lines.name(op.stack, op.name, Naming.SYNC)
