"""The device that a workload runs on."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import torch

from torchgate.model.names import target_of
from torchgate.worker.channel import Message
from torchgate.worker.frames import Refusal


class Device:
    """Starts no runtime until it is used, so that a set-up can still choose SPMD."""

    def __init__(self, type: str) -> None:
        self.type = type
        self.handle: Any = torch.device("xla", 0) if type == "xla" else torch.device(type)
        self.sync: Callable[[], None] | None = None
        if type == "xla":
            self.sync = _xla_sync()
        elif type != "cpu":
            self.sync = torch.accelerator.synchronize

    @property
    def platform(self) -> str:
        if self.type != "xla":
            return self.type.upper()
        import torch_xla.runtime as runtime

        return str(runtime.device_type())

    def target(self, variant: str = "") -> str:
        return target_of(self.type, self.platform, variant)

    def kind_and_count(self) -> tuple[str, int]:
        if self.type == "cpu":
            return "CPU", 1
        if self.type == "xla":
            import torch_xla.core.xla_model as xm
            import torch_xla.runtime as runtime

            # SPMD's virtual device has no kind.
            named = self.platform != "CPU" and not runtime.is_spmd()
            kind = xm.xla_device_kind() if named else self.platform
            return kind, runtime.global_runtime_device_count()
        name = getattr(torch.get_device_module(self.type), "get_device_name", None)
        return name() if name else self.platform, torch.accelerator.device_count()

    def settle(self) -> None:
        if self.sync:
            self.sync()


def _xla_sync() -> Callable[[], None]:
    import torch_xla
    import torch_xla.core.xla_model as xm

    def sync() -> None:
        torch_xla.sync(wait=True)
        # A compiled function's graph may still be running although nothing is pending.
        xm.wait_device_ops()

    return sync


def describe(type: str) -> Message:
    """Start the device in a process that is then thrown away, to learn whether it works."""
    try:
        device = Device(type)
        torch.zeros(1, device=device.handle)
        return {"platform": device.platform}
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:300]
        wanted = os.environ.get("PJRT_DEVICE", "") if type == "xla" else type
        if wanted == "TPU":
            raise Refusal(
                f"PJRT_DEVICE is TPU, but no TPU could be opened: {cause}",
                "On a TPU host, install 'torch_xla[tpu]' and end other processes that hold the "
                "chips. Elsewhere, set PJRT_DEVICE=CPU.",
            ) from error
        raise Refusal(
            f"the device {wanted or type} could not be opened: {cause}",
            "Install the torch build for this device, or leave its workloads out with --device.",
        ) from error
