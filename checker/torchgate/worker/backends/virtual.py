"""Both TPU front ends on the virtual TPU, where programs are compiled but never run."""

from __future__ import annotations

from collections.abc import Sequence

from torchgate.model.messages import Hints
from torchgate.model.targets import VIRTUAL
from torchgate.worker import virtual_tpu
from torchgate.worker.backends.torchtpu import TorchTpu
from torchgate.worker.backends.xla import Xla
from torchgate.worker.probes.dispatch import LazyDispatch, WholeOps
from torchgate.worker.probes.dynamo import DynamoSignals
from torchgate.worker.probes.flops import Flops
from torchgate.worker.probes.graph_costs import GraphCosts
from torchgate.worker.probes.graphs import dump_folder
from torchgate.worker.probes.memory import Memory
from torchgate.worker.probes.op_counts import OpCounts
from torchgate.worker.probes.origins import Origins
from torchgate.worker.probes.probe import Pass, Probe
from torchgate.worker.probes.python_calls import PythonCalls
from torchgate.worker.probes.recompiles import Recompiles
from torchgate.worker.probes.related_lines import RelatedLines
from torchgate.worker.probes.storages import Storages
from torchgate.worker.probes.tpu_costs import LazyTpuCosts, TpuCosts
from torchgate.worker.probes.tpu_counts import TpuCountLines, TpuCounts
from torchgate.worker.probes.tpu_labels import LabellingDispatch, TorchTpuLabels, XlaLabels
from torchgate.worker.probes.tpu_memory import TpuMemory
from torchgate.worker.probes.tpu_programs import EagerPrograms, Programs, Uncompiled
from torchgate.worker.probes.tpu_settings import Precision, Shardings


class _Virtual:
    @property
    def platform(self) -> str:
        return VIRTUAL

    def identity(self) -> tuple[str, int]:
        slice = virtual_tpu.current().slice
        return slice.name, slice.devices

    def trace_passes(self, hints: Hints) -> Sequence[Pass]:
        return [Pass.GRAPHS, Pass.OPS] if hints.compiled else [Pass.OPS]


class VirtualXla(_Virtual, Xla):
    def prepare_tracing(self, scratch: str) -> None:
        """The plugin gives the compiled programs, so the compiler need not dump them."""
        dump_folder(scratch)

    def graph_probes(self) -> Sequence[type[Probe]]:
        return [GraphCosts, XlaLabels, Programs, TpuMemory, LazyTpuCosts, Shardings, Precision]

    def probes(self, purpose: Pass, hints: Hints) -> Sequence[type[Probe]]:
        listed = super().probes(purpose, hints)
        if purpose is not Pass.OPS:
            return listed
        if hints.compiled:
            return [Uncompiled, *listed]
        return [LabellingDispatch if each is LazyDispatch else each for each in listed]


class VirtualTorchTpu(_Virtual, TorchTpu):
    """The plugin sees every compile and transfer, in compiled code too, so it gives the counts."""

    def probes(self, purpose: Pass, hints: Hints) -> Sequence[type[Probe]]:
        costs = [TpuMemory, TpuCosts, Precision]
        if purpose is Pass.GRAPHS:
            return [TorchTpuLabels, Programs, *costs]
        if purpose is Pass.OPS:
            return [
                *(WholeOps, Origins, OpCounts, Flops, Storages, Memory, Recompiles, TpuCountLines),
                *([Uncompiled] if hints.compiled else [EagerPrograms, *costs]),
                RelatedLines,
            ]
        return [DynamoSignals, TpuCounts, *[PythonCalls] * (purpose is Pass.COUNT)]
