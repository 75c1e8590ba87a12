"""A model that is built on the host and then moved. The native hook leaves large weights 0."""

from __future__ import annotations

import weakref
from contextlib import ExitStack
from typing import Any

import torch

from torchgate.model.units import amount
from torchgate.virtual.cuda.records import MAX_WHOLE_NUMBERS, Contents
from torchgate.worker.simulate import notes
from torchgate.worker.simulate.gpu.native import gpu
from torchgate.worker.torch_api.patching import never_compiled
from torchgate.worker.torch_api.tensors import is_fake, storage_of

WORTH_A_NOTE = 1 << 30
_LOADING = "Load its weights straight onto the GPU, as device_map or map_location does."
_BUILDING = 'Build it under `with torch.device("cuda"):`, or on meta and then with to_empty.'


class HostWeights:
    def __init__(self, cleanup: ExitStack) -> None:
        self.sizes: dict[int, int] = {}
        self.most, self.builds_on_meta = 0, False
        register = torch.nn.modules.module.register_module_parameter_registration_hook
        cleanup.callback(register(never_compiled(self._registered)).remove)

    def _registered(self, module: Any, name: str, weight: Any) -> None:
        self.builds_on_meta |= weight is not None and weight.is_meta
        if (
            weight is None
            or not weight.is_cpu
            or is_fake(weight)
            or torch.nn.parameter.is_lazy(weight)
        ):
            return
        storage = storage_of(weight)
        if (
            storage is None
            or weight.numel() < MAX_WHOLE_NUMBERS
            or storage.data_ptr() in self.sizes
        ):
            return
        self.sizes[storage.data_ptr()] = storage.nbytes()
        gpu().hooks.gpu_set_contents(storage.data_ptr(), Contents.UNKNOWN)
        weakref.finalize(storage, self._freed, storage.data_ptr())
        self.most = max(self.most, sum(self.sizes.values()))
        if self.most >= WORTH_A_NOTE:
            needs = f"a real run needs {amount(self.most, 'bytes')} for its weights in each process"
            how, advice = ("loaded", _LOADING) if self.builds_on_meta else ("built", _BUILDING)
            notes.add(f"the model is {how} on the host, where {needs}", advice, "host weights")

    def _freed(self, address: int) -> None:
        gpu().hooks.gpu_set_contents(address, Contents.UNSET)
        del self.sizes[address]
