"""torch's CUDA build on a virtual GPU. What it asks of CUDA is observed, not inferred."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from torchgate.analysis.attention import NON_FLASH_ATTENTION
from torchgate.model.messages import Hints
from torchgate.model.targets import VIRTUAL
from torchgate.worker.backends.eager import Eager
from torchgate.worker.probes.common.constants import Constants
from torchgate.worker.probes.common.recorder import Recorder, analysed
from torchgate.worker.probes.common.work_growth import WorkGrowth
from torchgate.worker.probes.cuda.collectives import NcclCalls
from torchgate.worker.probes.cuda.kernels import KernelLines, Kernels
from torchgate.worker.probes.cuda.log import Log, TracedLog
from torchgate.worker.probes.cuda.made_up_values import MadeUpValues
from torchgate.worker.probes.cuda.memory import DeviceMemory, MemoryLines
from torchgate.worker.probes.cuda.recorder import GpuRecorder
from torchgate.worker.probes.cuda.repeats import NoGrowth, Repeats
from torchgate.worker.probes.cuda.stalls import Churn, Transfers
from torchgate.worker.probes.cuda.step_time import PHASE_TIME, STEP_TIME
from torchgate.worker.probes.eager.growth import Growth
from torchgate.worker.probes.eager.host_reads import HostReads
from torchgate.worker.probes.eager.memory import Memory
from torchgate.worker.probes.probe import Pass, Probe
from torchgate.worker.simulate.gpu import session
from torchgate.worker.simulate.gpu.native import gpu


class VirtualGpu(Eager):
    @property
    def platform(self) -> str:
        return VIRTUAL

    def identity(self) -> tuple[str, int]:
        return torch.cuda.get_device_name(0), 1

    def take_op_count(self) -> int:
        count, gpu().ops.value = gpu().ops.value, 0
        return count

    def verify(self) -> None:
        session.verify(needs_room=True)

    def sync_probes(self, purpose: Pass) -> Sequence[type[Probe]]:
        return [HostReads] if purpose is Pass.OPS else []

    def probes(self, purpose: Pass, hints: Hints) -> Sequence[type[Probe]]:
        shared = super().probes(purpose, hints)
        if purpose is Pass.COUNT:
            counts = (Kernels, Transfers, Churn, DeviceMemory, NcclCalls, MadeUpValues, Repeats)
            return [Log, *counts, *shared]
        attention, time = analysed(NON_FLASH_ATTENTION), analysed(STEP_TIME)
        instead: dict[type[Probe], Sequence[type[Probe]]] = {
            # Inductor's probe comes before these, and corrects an op's stack for the log.
            Recorder: (TracedLog, GpuRecorder),
            Memory: (KernelLines, MemoryLines, attention, time),
        }
        if hints.steps_are_alike:
            instead |= {Growth: (NoGrowth,), WorkGrowth: (), Constants: ()}
        own = [probe for each in shared for probe in instead.get(each, (each,))]
        in_phase = Transfers, DeviceMemory, analysed(PHASE_TIME)
        return [*own, *in_phase] if purpose is Pass.PHASE else own
