"""TorchTPU's compiles, which it tells only through a private count of its cache's misses."""

from __future__ import annotations

from torchgate.model.counts import Reading
from torchgate.worker.probes.probe import Probe
from torchgate.worker.torch_api import names


class TpuCompiles(Probe):
    name = "tpu_compiles"
    figures = {"compiles": 1, "warmup_compiles": 1}

    def read(self, reading: Reading) -> None:
        reading.counts["compiles"] = int(names.TPU_CACHE_MISSES.get()())
