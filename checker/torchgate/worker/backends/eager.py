"""What all eager devices share: which probes run in which pass."""

from __future__ import annotations

from collections.abc import Sequence

from torchgate.model.messages import Hints, Pass
from torchgate.worker.backends.backend import Backend
from torchgate.worker.probes.common.batches import Batches
from torchgate.worker.probes.common.compile_calls import CompileCalls
from torchgate.worker.probes.common.conversions import Conversions
from torchgate.worker.probes.common.debug_switches import DebugSwitches
from torchgate.worker.probes.common.dispatch import Dispatch, OwnThreadDispatch
from torchgate.worker.probes.common.dynamo import DynamoSignals
from torchgate.worker.probes.common.op_recorder import OpRecorder
from torchgate.worker.probes.common.origins import Origins
from torchgate.worker.probes.common.python_calls import PythonCalls
from torchgate.worker.probes.common.recorder import Recorder
from torchgate.worker.probes.common.slow_warnings import SlowWarnings
from torchgate.worker.probes.common.work_growth import WorkGrowth
from torchgate.worker.probes.eager.collectives import RecordedCollectives
from torchgate.worker.probes.eager.growth import Growth
from torchgate.worker.probes.eager.inductor import Inductor
from torchgate.worker.probes.eager.optimizer_tensors import OptimizerTensors
from torchgate.worker.probes.eager.saved import SavedForBackward
from torchgate.worker.probes.eager.storages import FollowedStorages
from torchgate.worker.probes.eager.triton_compiles import TritonCompiles
from torchgate.worker.probes.probe import Probe

Probes = Sequence[type[Probe]]


class Eager(Backend):
    recorder: type[Recorder] = Recorder
    python_calls: type[PythonCalls] = PythonCalls

    def sync_probes(self, purpose: Pass) -> Probes:
        raise NotImplementedError

    def op_probes(self) -> Probes:
        """Those that add ops and allocations to the trace."""
        return [Dispatch, Inductor, Origins, OpRecorder, FollowedStorages]

    def counting_probes(self) -> Probes:
        return [
            DynamoSignals,
            self.python_calls,
            *[TritonCompiles] * (self.type in ("cuda", "xpu")),
        ]

    def probes(self, purpose: Pass, hints: Hints) -> Probes:
        syncs = self.sync_probes(purpose)
        if purpose is Pass.COUNT:
            return [self.recorder, *self.counting_probes()]
        if purpose is Pass.TRACE:
            return [
                *(self.recorder, *self.op_probes(), *syncs, CompileCalls, Batches),
                *(SavedForBackward, OptimizerTensors, Growth, WorkGrowth),
                *(SlowWarnings, DebugSwitches, Conversions),
                *(() if hints.counted else self.counting_probes()),
            ]
        if purpose is Pass.RECORD:
            return [DynamoSignals, *syncs, RecordedCollectives]
        if "host_syncs" in hints.moved:
            return [DynamoSignals, OwnThreadDispatch, *syncs]
        return [DynamoSignals]
