"""A script that would start one process for each device runs its first in this process."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch.multiprocessing

from torchgate.model.workload import Workload
from torchgate.worker.torch_api.import_hooks import after_import
from torchgate.worker.torch_api.patching import wrap


def in_this_process(workload: Workload, cleanup: ExitStack) -> None:
    for name in ("spawn", "start_processes") if workload.ranks else ():
        wrap(cleanup, torch.multiprocessing, name, _first_rank)
    after_import(
        cleanup, "torch_xla._internal.pjrt", lambda pjrt: wrap(cleanup, pjrt, "spawn", _one_device)
    )


def _first_rank(_: Any, fn: Callable[..., Any], args: Any = (), *__: Any, **___: Any) -> None:
    fn(0, *args)


def _one_device(
    spawn: Callable[..., Any], fn: Any, nprocs: Any = None, *rest: Any, **more: Any
) -> Any:
    return spawn(fn, 1, *rest, **more)
