"""What all eager devices share: which probes run in which pass."""

from __future__ import annotations

from collections.abc import Sequence

from torchgate.analysis.attention import FUSED_ATTENTION
from torchgate.analysis.collectives import COLLECTIVES
from torchgate.analysis.flops import FLOPS
from torchgate.analysis.fusion import FUSION
from torchgate.analysis.op_counts import OPS
from torchgate.analysis.traffic import TRAFFIC
from torchgate.model.messages import Hints
from torchgate.worker.backends.backend import Backend
from torchgate.worker.probes.common.compile_calls import CompileCalls
from torchgate.worker.probes.common.constants import Constants
from torchgate.worker.probes.common.conversions import Conversions
from torchgate.worker.probes.common.debug_switches import DebugSwitches
from torchgate.worker.probes.common.dispatch import (
    CompiledDispatch,
    Dispatch,
    DispatchBesideCompile,
)
from torchgate.worker.probes.common.dynamo import DynamoSignals
from torchgate.worker.probes.common.origins import Origins
from torchgate.worker.probes.common.python_calls import PythonCalls
from torchgate.worker.probes.common.recorder import Recorder, analysed
from torchgate.worker.probes.common.related_lines import RelatedLines
from torchgate.worker.probes.common.slow_warnings import SlowWarnings
from torchgate.worker.probes.common.work_growth import WorkGrowth
from torchgate.worker.probes.eager.attention import UnfusedAttention
from torchgate.worker.probes.eager.collectives import RecordedCollectives
from torchgate.worker.probes.eager.growth import Growth
from torchgate.worker.probes.eager.inductor import Inductor
from torchgate.worker.probes.eager.memory import Memory
from torchgate.worker.probes.eager.optimizer_ops import OptimizerOps
from torchgate.worker.probes.eager.saved import SavedForBackward
from torchgate.worker.probes.eager.storages import Storages
from torchgate.worker.probes.eager.triton_compiles import TritonCompiles
from torchgate.worker.probes.probe import Pass, Probe

# What torch.compile changes is measured with it on.
_AS_IT_RUNS: Sequence[type[Probe]] = (
    *(analysed(FUSION, Inductor), analysed(TRAFFIC, Inductor)),
    *(Memory, SavedForBackward, analysed(FUSED_ATTENTION), analysed(COLLECTIVES)),
)
_WORK = analysed(OPS, CompileCalls), analysed(FLOPS)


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
            return [CompiledDispatch, Inductor, Recorder, Storages, *_AS_IT_RUNS]
        if purpose is Pass.OPS:
            return [
                *(Dispatch, Origins, Recorder, CompileCalls, *_WORK, Storages),
                *syncs,
                *([] if self.runs_inductor(hints) else _AS_IT_RUNS),
                *(UnfusedAttention, OptimizerOps, Growth, WorkGrowth),
                *(SlowWarnings, DebugSwitches, Conversions, Constants),
                RelatedLines,
            ]
        if purpose is Pass.PHASE:
            return [Dispatch, Recorder, *_WORK, *syncs, analysed(TRAFFIC)]
        if purpose is Pass.RECORD:
            return [DynamoSignals, *syncs, RecordedCollectives]
        if purpose is Pass.COUNT:
            return [DynamoSignals, PythonCalls, *[TritonCompiles] * (self.type in ("cuda", "xpu"))]
        if "host_syncs" in hints.moved:
            return [DynamoSignals, DispatchBesideCompile, *syncs]
        return [DynamoSignals]
