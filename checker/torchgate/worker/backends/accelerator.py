"""Eager PyTorch on a device that `torch.accelerator` drives, such as cuda."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from torchgate.model.messages import Hints
from torchgate.worker.backends.backend import Backend
from torchgate.worker.backends.cpu import eager_probes
from torchgate.worker.probes.host_syncs import SyncsAndCopies
from torchgate.worker.probes.probe import Pass, Probe


class Accelerator(Backend):
    def __init__(self, type: str) -> None:
        super().__init__(type)
        self.sync = torch.accelerator.synchronize

    def identity(self) -> tuple[str, int]:
        name = getattr(torch.get_device_module(self.type), "get_device_name", None)
        return name() if name else self.platform, torch.accelerator.device_count()

    def probes(self, purpose: Pass, hints: Hints) -> Sequence[type[Probe]]:
        return eager_probes(purpose, hints, SyncsAndCopies)
