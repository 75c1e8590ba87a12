"""torch_xla on a virtual TPU. Its costs come from the partitioned programs that it executes."""

from __future__ import annotations

import os
from collections.abc import Sequence

from torchgate.model.messages import Hints, Pass
from torchgate.model.targets import VIRTUAL
from torchgate.worker.backends.xla import Xla
from torchgate.worker.probes.input.device_work import TpuWork
from torchgate.worker.probes.input.host_work import IN_EVERY_PASS, HostWork
from torchgate.worker.probes.input.native_calls import NativeCalls
from torchgate.worker.probes.input.phase_work import PhaseWork
from torchgate.worker.probes.probe import Probe
from torchgate.worker.probes.tpu.costs import Aliases, ProgramCosts
from torchgate.worker.probes.tpu.executions import Executions
from torchgate.worker.probes.tpu.lines import ProgramLines
from torchgate.worker.probes.tpu.step_time import PhaseTime, StepTime, TpuClock
from torchgate.worker.probes.xla.graph_costs import CompiledCosts
from torchgate.worker.probes.xla.graphs import dump_folder
from torchgate.worker.simulate import virtual


class VirtualTpu(Xla):
    @property
    def platform(self) -> str:
        opened = super().platform
        return VIRTUAL if opened == "TPU" else opened

    def identity(self) -> tuple[str, int]:
        return virtual.chip().label, self.runtime.global_runtime_device_count()

    def dump_graphs(self, scratch: str) -> None:
        dump_folder(scratch)
        # Not through os.environ, where it would count as a switch that the user turned on.
        os.putenv("XLA_HLO_DEBUG", "1")

    def probes(self, purpose: Pass, hints: Hints) -> Sequence[type[Probe]]:
        shared = [each for each in super().probes(purpose, hints) if each is not CompiledCosts]
        shared += [TpuWork, *IN_EVERY_PASS]
        if purpose is Pass.COUNT:
            return [
                *shared,
                Executions,
                ProgramCosts,
                Aliases,
                StepTime,
                TpuClock,
                NativeCalls,
                HostWork,
            ]
        return (
            [*shared, Executions, ProgramLines, PhaseTime, TpuClock, PhaseWork]
            if purpose is Pass.TRACE
            else shared
        )
