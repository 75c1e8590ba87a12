"""What all eager devices share: which probes run in which pass."""

from __future__ import annotations

from collections.abc import Sequence

from torchgate.model.messages import Hints
from torchgate.worker.backends.backend import Backend
from torchgate.worker.probes.common.constants import Constants
from torchgate.worker.probes.common.conversions import Conversions
from torchgate.worker.probes.common.debug_switches import DebugSwitches
from torchgate.worker.probes.common.dispatch import (
    CompiledDispatch,
    Dispatch,
    DispatchBesideCompile,
)
from torchgate.worker.probes.common.dynamo import DynamoSignals
from torchgate.worker.probes.common.flops import Flops
from torchgate.worker.probes.common.op_counts import OpCounts
from torchgate.worker.probes.common.origins import Origins
from torchgate.worker.probes.common.python_calls import PythonCalls
from torchgate.worker.probes.common.related_lines import RelatedLines
from torchgate.worker.probes.common.slow_warnings import SlowWarnings
from torchgate.worker.probes.common.work_growth import WorkGrowth
from torchgate.worker.probes.eager.attention import FusedAttention, UnfusedAttention
from torchgate.worker.probes.eager.collectives import Collectives, RecordedCollectives
from torchgate.worker.probes.eager.growth import Growth
from torchgate.worker.probes.eager.inductor import CompiledTraffic, Inductor, NothingCompiled
from torchgate.worker.probes.eager.memory import Memory
from torchgate.worker.probes.eager.optimizer_ops import OptimizerOps
from torchgate.worker.probes.eager.saved import SavedForBackward
from torchgate.worker.probes.eager.storages import Storages
from torchgate.worker.probes.eager.traffic import Traffic
from torchgate.worker.probes.eager.triton_compiles import TritonCompiles
from torchgate.worker.probes.probe import Pass, Probe

# What torch.compile changes is measured with it on.
_AS_IT_RUNS: Sequence[type[Probe]] = (Memory, SavedForBackward, FusedAttention, Collectives)


class Eager(Backend):
    def sync_probes(self, purpose: Pass) -> Sequence[type[Probe]]:
        raise NotImplementedError

    def runs_inductor(self, hints: Hints) -> bool:
        return hints.compiled and not hints.shapes_only

    def trace_passes(self, hints: Hints) -> Sequence[Pass]:
        return [Pass.GRAPHS, Pass.OPS] if self.runs_inductor(hints) else [Pass.OPS]

    def probes(self, purpose: Pass, hints: Hints) -> Sequence[type[Probe]]:
        syncs = self.sync_probes(purpose)
        if purpose is Pass.GRAPHS:
            return [CompiledDispatch, Inductor, CompiledTraffic, Storages, *_AS_IT_RUNS]
        if purpose is Pass.OPS:
            uncompiled: list[type[Probe]] = [NothingCompiled, Traffic, *_AS_IT_RUNS]
            return [
                *(Dispatch, Origins, OpCounts, Flops, Storages),
                *syncs,
                *([] if self.runs_inductor(hints) else uncompiled),
                *(UnfusedAttention, OptimizerOps, Growth, WorkGrowth),
                *(SlowWarnings, DebugSwitches, Conversions, Constants),
                RelatedLines,
            ]
        if purpose is Pass.PHASE:
            return [Dispatch, Origins, OpCounts, Flops, Storages, *syncs, Traffic]
        if purpose is Pass.RECORD:
            return [DynamoSignals, *syncs, RecordedCollectives]
        if purpose is Pass.COUNT:
            return [DynamoSignals, PythonCalls, *[TritonCompiles] * (self.type in ("cuda", "xpu"))]
        if "host_syncs" in hints.moved:
            return [DynamoSignals, DispatchBesideCompile, *syncs]
        return [DynamoSignals]
