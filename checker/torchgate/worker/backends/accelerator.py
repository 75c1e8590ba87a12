"""Eager PyTorch on a device that `torch.accelerator` drives, such as cuda."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from torchgate.model.messages import Pass
from torchgate.worker.backends.eager import Eager
from torchgate.worker.errors import VIRTUAL_ADVICE, UserError
from torchgate.worker.probes.eager.host_reads import HostReads
from torchgate.worker.probes.eager.transfers import SyncsAndCopies
from torchgate.worker.probes.probe import Probe


class Accelerator(Eager):
    def __init__(self, type: str) -> None:
        super().__init__(type)
        self.sync = torch.accelerator.synchronize

    def identity(self) -> tuple[str, int]:
        name = getattr(torch.get_device_module(self.type), "get_device_name", None)
        return name() if name else self.platform, torch.accelerator.device_count()

    def sync_probes(self, purpose: Pass) -> Sequence[type[Probe]]:
        return [HostReads, SyncsAndCopies]

    @classmethod
    def cannot_open(cls, device: str, cause: str) -> UserError:
        error = super().cannot_open(device, cause)
        if device != "cuda":
            return error
        return UserError(error.problem, f"{VIRTUAL_ADVICE} {error.advice}", kind="needs-gpu")
