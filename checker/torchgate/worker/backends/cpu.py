"""Eager PyTorch on the host."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from torchgate.model.messages import Pass
from torchgate.worker.backends.eager import Eager
from torchgate.worker.probes.eager.host_reads import HostReads
from torchgate.worker.probes.eager.host_syncs import HostSyncs
from torchgate.worker.probes.eager.host_tensors import HostTensors, RecordedHostTensors
from torchgate.worker.probes.probe import Probe


class Cpu(Eager):
    def identity(self) -> tuple[str, int]:
        return "CPU", 1

    def prepare_timing(self) -> None:
        torch.set_num_threads(1)

    def sync_probes(self, purpose: Pass) -> Sequence[type[Probe]]:
        return [
            RecordedHostTensors if purpose is Pass.RECORD else HostTensors,
            HostReads,
            HostSyncs,
        ]
