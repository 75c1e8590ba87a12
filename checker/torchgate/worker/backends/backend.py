"""What a backend is."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch

from torchgate.model.messages import Hints, Pass
from torchgate.model.targets import target_of
from torchgate.worker.backends.rank import Rank
from torchgate.worker.errors import UserError
from torchgate.worker.probes.common.dispatch import follow_threads
from torchgate.worker.probes.probe import Probe


class Backend:
    """Starts no runtime until it is used, so that a set-up can still configure it."""

    def __init__(self, type: str) -> None:
        self.type = type
        self.handle: Any = torch.device(type)
        # None where the host never runs ahead, which spares a timed loop the call.
        self.sync: Callable[[], None] | None = None

    @classmethod
    def preload(cls) -> None:
        """Import what the device needs beside torch."""

    @classmethod
    def imported(cls) -> bool:
        return False

    @classmethod
    def started(cls) -> bool:
        """Whether a runtime of its own, apart from torch's, is running in this process."""
        return False

    @property
    def platform(self) -> str:
        return self.type.upper()

    def target(self, variant: str = "") -> str:
        return target_of(self.type, self.platform, variant)

    def identity(self) -> tuple[str, int]:
        """The kind of device, and how many there are."""
        raise NotImplementedError

    def rank(self) -> Rank:
        return Rank(int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1)))

    def settle(self) -> None:
        if self.sync:
            self.sync()

    def wait(self) -> None:
        """For the work that a lazy device has begun. It starts none."""

    def leave_syncs_to_the_script(self) -> None:
        """From now on `sync` only waits, and starts no pending work."""

    def after_each_sync(self, cleanup: ExitStack, action: Callable[[], None]) -> bool:
        """Returns whether work stays pending until the program syncs."""
        return False

    def work_so_far(self) -> object:
        """A value that changes whenever work becomes pending."""
        return None

    def verify(self) -> None:
        """Raise if what has been measured cannot be trusted."""

    def prepare_timing(self) -> None:
        pass

    def prepare(self, purpose: Pass, scratch: str) -> None:
        """Before the workload's file is imported, which may start the runtime or threads."""
        if purpose is Pass.TRACE:
            follow_threads()

    def trace_passes(self, hints: Hints) -> Sequence[Pass]:
        """Those that follow a pass which has only counted."""
        return [Pass.TRACE]

    def probes(self, purpose: Pass, hints: Hints) -> Sequence[type[Probe]]:
        """Each comes after those that it needs."""
        raise NotImplementedError

    @classmethod
    def cannot_open(cls, device: str, cause: str) -> UserError:
        return UserError(
            f"the device {device} could not be opened: {cause}",
            "Install the torch build for this device, or leave its workloads out with --device.",
        )
