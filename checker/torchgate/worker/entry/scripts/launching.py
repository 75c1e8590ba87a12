"""A script that would start one process for each device runs its first in this process."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from torchgate.model.workload import Workload
from torchgate.worker.errors import UserError
from torchgate.worker.simulate import xla_replica
from torchgate.worker.simulate.tpu import replica
from torchgate.worker.torch_api import names, patches


def in_this_process(workload: Workload, cleanup: ExitStack) -> None:
    for spawn in patches.SPAWNS.values() if workload.ranks else ():
        spawn.wrap(cleanup, _first_rank)
    patches.XLA_SPAWN.wrap_on_import(cleanup, partial(_first_replica, workload, cleanup))


def _first_rank(_: Any, fn: Callable[..., Any], args: Any = (), *__: Any, **___: Any) -> None:
    fn(0, *args)


def _first_replica(
    workload: Workload,
    cleanup: ExitStack,
    spawn: Callable[..., Any],
    fn: Any,
    nprocs: int | None = None,
    *rest: Any,
    **more: Any,
) -> Any:
    """torch_xla starts one replica for each device, unless `nprocs` is 1."""
    if nprocs is None and workload.chip:
        replica.join()
        return fn(0, *(rest[1] if rest[1:] else more.get("args", ())))
    if nprocs is None and not workload.ranks:
        runtime: Any = importlib.import_module("torch_xla.runtime")
        on_tpu = runtime.device_type() == "TPU"
        devices = names.XLA_TPU_DEVICES() if on_tpu else int(os.environ.get("CPU_NUM_DEVICES", 1))
        if devices > 1 and on_tpu:
            raise UserError(
                "it starts one process for each chip, of which only the first can be measured",
                "Set ranks=N to the number of replicas in the whole job.",
            )
        if devices > 1:
            xla_replica.join(devices, cleanup)
    return spawn(fn, nprocs or 1, *rest, **more)
