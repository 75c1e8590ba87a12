"""torch's CUDA build on a virtual GPU. What it asks of CUDA is observed, not inferred."""

from __future__ import annotations

import torch

from torchgate.model.messages import Hints, Pass
from torchgate.model.targets import VIRTUAL
from torchgate.worker.backends.eager import Eager, Probes
from torchgate.worker.probes.cuda.made_up_values import MadeUpValues
from torchgate.worker.probes.cuda.native_trace import native_trace
from torchgate.worker.probes.cuda.python_calls import NativePythonCalls
from torchgate.worker.probes.cuda.recorder import GpuRecorder
from torchgate.worker.probes.cuda.step_clock import GpuClock
from torchgate.worker.probes.eager.host_reads import ListReads
from torchgate.worker.probes.eager.inductor import VirtualInductor
from torchgate.worker.probes.input.device_work import GpuWork
from torchgate.worker.probes.input.host_work import IN_EVERY_PASS, HostWork
from torchgate.worker.probes.input.native_calls import NativeCalls
from torchgate.worker.probes.input.phase_work import PhaseWork
from torchgate.worker.simulate.gpu import session


class VirtualGpu(Eager):
    recorder, python_calls = GpuRecorder, NativePythonCalls

    @property
    def platform(self) -> str:
        return VIRTUAL

    def identity(self) -> tuple[str, int]:
        return torch.cuda.get_device_name(0), 1

    def prepare(self, purpose: Pass, scratch: str) -> None:
        native_trace()

    def verify(self) -> None:
        session.verify(needs_room=True)

    def sync_probes(self, purpose: Pass) -> Probes:
        return [ListReads]

    def counting_probes(self) -> Probes:
        return [*super().counting_probes(), NativeCalls, HostWork]

    def op_probes(self) -> Probes:
        return [VirtualInductor]

    def probes(self, purpose: Pass, hints: Hints) -> Probes:
        shared, phases = super().probes(purpose, hints), [PhaseWork] * (purpose is Pass.TRACE)
        return [GpuWork, *IN_EVERY_PASS, *shared, MadeUpValues, GpuClock, *phases]
