"""Counts host syncs on an eager device.

On cpu nothing waits, so a sync there is a call that would wait on an accelerator.

- `.item()`, `.cpu()`, `if tensor:` and the like, also inside `torch.optim`;
- ops whose result's shape depends on values, such as `x[mask]` and `one_hot` without `num_classes`;
- indexing by a 0-dim tensor, and ops that read a value inside their kernel;
- `torch.save`, once for each storage.

Reading a tensor that would be on the host is no sync. That covers an optimizer's step counts, and
tensors that the step made without naming a device. It also covers a batch from a `DataLoader` or
`TensorDataset` before its `.to(device)`, once the code has moved one batch.

Other tensors from the set-up are taken to be on the device. So are fake tensors, and the original
of a tensor that was moved. `record` and `expect` do not see a move by `torch.as_tensor`.
"""

from __future__ import annotations

from collections import Counter
from typing import Any, ClassVar

import torch

from torchgate.model.counts import Reading
from torchgate.trace import op_names
from torchgate.trace.stacks import Stack
from torchgate.worker.probes.common.dispatch import Dispatch
from torchgate.worker.probes.eager.host_reads import HostReads
from torchgate.worker.probes.eager.host_tensors import HostTensors
from torchgate.worker.probes.events import HostRead, Op, Save
from torchgate.worker.probes.probe import Probe
from torchgate.worker.torch_api.tensors import tensors


class HostSyncs(Probe):
    name = "host_syncs"
    figures = {"host_syncs": 3}
    needs: ClassVar[tuple[type[Probe], ...]] = (Dispatch, HostReads)
    serves_phases = True

    def start(self) -> None:
        self.thread = self.observer.probe(HostReads).thread
        self.counting = False
        self.totals: Counter[str] = Counter(dict.fromkeys(self.figures, 0))

    def start_steady(self) -> None:
        self.counting = True

    def on_host_read(self, read: HostRead) -> None:
        host = self.observer.find(HostTensors)
        if not (read.of_a_copy or (host and host.is_read_on_host(read))):
            self.add(read.stack, read.method, host_syncs=1)

    def on_save(self, save: Save) -> None:
        host = self.observer.find(HostTensors)
        if not (host and host.is_host(host.source_of(save.storage))):
            self.add(save.stack, "torch.save", host_syncs=1)

    def after_op(self, op: Op) -> None:
        seen = self.counting and self.observer.find(Dispatch) and op.touches(self.observer.device)
        if seen and not self.thread.reading and self._waits(op):
            self.add(op.stack, op.name, host_syncs=1)

    def read(self, reading: Reading) -> None:
        if self.counting:
            reading.counts.update(self.totals)

    def add(self, stack: Stack, op: str, **amounts: int) -> None:
        if self.counting:
            self.totals.update(amounts)
            for figure, amount in amounts.items():
                self.observer.tally(stack, figure, amount, op)

    def _waits(self, op: Op) -> bool:
        """Whether the host needs the op's values: to return them, or to size or check a result."""
        if op.name in op_names.INDEXING and masks_of(op):
            return not (all(map(self._is_on_host, masks_of(op))) or self._only_fills(op))
        if all(map(self._is_on_host, op.inputs)) or self.thread.checking:
            return False
        if op.name == op_names.SCALAR_READ or (
            op.name not in op_names.INDEXING and is_sized_by_values(op)
        ):
            return True
        host = self.observer.find(HostTensors)
        read = any(not (host and host.is_host(each)) for each in self.thread.kernel_reads)
        return read and not op_names.READS_ON_CPU_ONLY.search(op.name)

    def _only_fills(self, op: Op) -> bool:
        """`x[mask] = value` needs no indices if the value is one number that the host has."""
        if op.name == op_names.INDEX:
            return False
        indices, value, *accumulate = op.args[1:]
        single = len(tensors(indices)) == 1 and value.numel() == 1 and not any(accumulate)
        return single and self._is_on_host(value)

    def _is_on_host(self, tensor: Any) -> bool:
        host = self.observer.find(HostTensors)
        return host.holds(tensor) if host else tensor.device.type != self.observer.device


def is_sized_by_values(op: Op) -> bool:
    if op.kwargs.get("output_size") is not None:
        return False
    tags = getattr(op.func, "tags", ())
    return torch.Tag.dynamic_output_shape in tags or torch.Tag.data_dependent_output in tags


def masks_of(op: Op) -> list[Any]:
    return [index for index in tensors(op.args[1]) if index.dtype in (torch.bool, torch.uint8)]
