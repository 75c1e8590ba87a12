"""Tells the host's own work from what it does for a virtual chip."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from torchgate.worker.probes.common.dispatch import unobserved
from torchgate.worker.probes.probe import Probe
from torchgate.worker.simulate.gpu.native import gpu
from torchgate.worker.torch_api import names


class DeviceWork(Probe):
    name = "input"
    serves_phases = True
    # A quick function whose value rises whenever the device is given work.
    work: Callable[[], int]

    def is_devices(self, function: Any) -> bool:
        """Whether a builtin may work for the device without that showing."""
        return False

    def programs(self) -> int:
        """How many have been compiled or started, where `work` does not show that."""
        return 0

    def recorded(self) -> int:
        """How many allocations and releases have been recorded."""
        return 0

    def without_host_ops(self) -> AbstractContextManager[None]:
        """Keeps this thread's ops on the host from being observed, which takes time."""
        raise NotImplementedError


class GpuWork(DeviceWork):
    def start(self) -> None:
        calls, self.memory_calls = gpu().calls, gpu().memory_calls
        self.work = lambda: calls.value

    def recorded(self) -> int:
        return self.memory_calls.value

    @contextmanager
    def without_host_ops(self) -> Iterator[None]:
        gpu().hooks.gpu_leave_out_host_ops(True)
        try:
            yield
        finally:
            gpu().hooks.gpu_leave_out_host_ops(False)


class TpuWork(DeviceWork):
    def start(self) -> None:
        self.counter = counter = names.XLA_COUNTER_VALUE.value
        self.work = lambda: counter("CreateXlaTensor") or 0

    def programs(self) -> int:
        return (self.counter("CachedCompile") or 0) + (self.counter("UncachedCompile") or 0)

    def is_devices(self, function: Any) -> bool:
        module = getattr(function, "__module__", None) or ""
        is_method = getattr(getattr(function, "__self__", None), "is_xla", False) is True
        return is_method or module.startswith(names.XLA_NATIVE) or "foreach" in function.__name__

    def without_host_ops(self) -> AbstractContextManager[None]:
        """The steady steps are timed in another pass, so here their uploads keep their lines."""
        return nullcontext() if self.observer.step.steady else unobserved()
