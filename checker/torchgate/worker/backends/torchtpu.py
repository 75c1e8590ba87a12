"""TorchTPU: an accelerator that compiles what it runs."""

from __future__ import annotations

from collections.abc import Sequence

from torchgate.model.messages import Hints
from torchgate.worker.backends.accelerator import Accelerator
from torchgate.worker.probes.eager.tpu_compiles import TpuCompiles
from torchgate.worker.probes.probe import Pass, Probe
from torchgate.worker.probes.xla.recompiles import Recompiles


class TorchTpu(Accelerator):
    def runs_inductor(self, hints: Hints) -> bool:
        return False

    def probes(self, purpose: Pass, hints: Hints) -> Sequence[type[Probe]]:
        return [*super().probes(purpose, hints), Recompiles if purpose is Pass.OPS else TpuCompiles]
