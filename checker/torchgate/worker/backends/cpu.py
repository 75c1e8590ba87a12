"""Eager PyTorch on the host."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from torchgate.model.messages import Hints
from torchgate.worker.backends.backend import Backend
from torchgate.worker.probes.dispatch import Dispatch, DispatchBesideCompile
from torchgate.worker.probes.dynamo import DynamoSignals
from torchgate.worker.probes.flops import Flops
from torchgate.worker.probes.host_syncs import HostSyncs
from torchgate.worker.probes.memory import Memory
from torchgate.worker.probes.op_counts import OpCounts
from torchgate.worker.probes.origins import Origins
from torchgate.worker.probes.probe import Pass, Probe
from torchgate.worker.probes.related_lines import RelatedLines


class Cpu(Backend):
    def identity(self) -> tuple[str, int]:
        return "CPU", 1

    def prepare_timing(self) -> None:
        torch.set_num_threads(1)

    def probes(self, purpose: Pass, hints: Hints) -> Sequence[type[Probe]]:
        return eager_probes(purpose, hints, HostSyncs)


def eager_probes(purpose: Pass, hints: Hints, syncs: type[Probe]) -> list[type[Probe]]:
    if purpose is Pass.OPS:
        return [
            Dispatch,
            Origins,
            OpCounts,
            Flops,
            Memory,
            syncs,
            RelatedLines,
        ]
    if purpose is Pass.RECORD:
        return [DynamoSignals, syncs]
    if purpose is Pass.EXPECT and "host_syncs" in hints.moved:
        return [DynamoSignals, DispatchBesideCompile, syncs]
    return [DynamoSignals]
