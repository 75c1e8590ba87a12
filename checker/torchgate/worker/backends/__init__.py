"""One file for each kind of device: how it opens, syncs and names itself, and its probes."""

from __future__ import annotations

import os

import torch

from torchgate.model.workload import Workload
from torchgate.worker.backends.accelerator import Accelerator
from torchgate.worker.backends.backend import Backend
from torchgate.worker.backends.cpu import Cpu
from torchgate.worker.backends.torchtpu import TorchTpu
from torchgate.worker.backends.virtual_gpu import VirtualGpu
from torchgate.worker.backends.virtual_tpu import VirtualTpu
from torchgate.worker.backends.xla import Xla
from torchgate.worker.torch_api import names

__all__ = [
    "Backend",
    "backend_class",
    "backend_for",
    "backend_of",
    "forks_are_poisoned",
    "holds_device",
    "in_use",
]

_BACKENDS: dict[str, type[Backend]] = {"cpu": Cpu, "xla": Xla, "tpu": TorchTpu}
_VIRTUAL: dict[str, type[Backend]] = {"cuda": VirtualGpu, "xla": VirtualTpu}


def backend_class(device: str) -> type[Backend]:
    return _BACKENDS.get(device, Accelerator)


def backend_for(device: str) -> Backend:
    return backend_class(device)(device)


def backend_of(workload: Workload) -> Backend:
    backend = (_VIRTUAL[workload.device] if workload.chip else backend_for)(workload.device)
    if workload.script:
        backend.leave_syncs_to_the_script()
    return backend


def in_use(or_imported: bool = False) -> Backend:
    """The device that a running program has started, or will start by the look of its imports."""
    for device, kind in _BACKENDS.items():
        if kind.started() or (or_imported and kind.imported()):
            return kind(device)
    accelerator = torch.accelerator.current_accelerator()
    if accelerator is None or not issubclass(backend_class(accelerator.type), Accelerator):
        return Cpu("cpu")
    started = getattr(torch.get_device_module(accelerator.type), "is_initialized", lambda: True)
    return backend_for(accelerator.type if started() else "cpu")


def holds_device() -> bool:
    """Whether this process has started a runtime that a fork would break."""
    return any(kind.started() for kind in _BACKENDS.values())


def forks_are_poisoned() -> bool:
    """Even `torch.cuda.is_available()` starts the driver, and only a fork is told so."""
    checks = [name for name in names.IS_IN_BAD_FORK if name.exists()]
    if not (pid := os.fork()):
        try:
            os._exit(any(check() for check in checks))
        finally:
            os._exit(1)
    return os.waitpid(pid, 0)[1] != 0
