"""TorchTPU: an accelerator that compiles what it runs."""

from __future__ import annotations

from torchgate.model.messages import Hints, Pass
from torchgate.worker.backends.accelerator import Accelerator
from torchgate.worker.backends.eager import Probes
from torchgate.worker.probes.eager.tpu_compiles import TpuCompiles
from torchgate.worker.probes.xla.recompiles import Recompiles


class TorchTpu(Accelerator):
    def counting_probes(self) -> Probes:
        return [*super().counting_probes(), TpuCompiles]

    def probes(self, purpose: Pass, hints: Hints) -> Probes:
        own = {Pass.TRACE: [Recompiles], Pass.COUNT: []}.get(purpose, [TpuCompiles])
        return [*super().probes(purpose, hints), *own]
