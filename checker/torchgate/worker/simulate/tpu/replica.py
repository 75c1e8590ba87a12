"""This process as the first of one for each chip. Its collectives keep their real groups."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch

from torchgate.model.chips import Slice
from torchgate.worker.errors import UserError
from torchgate.worker.simulate import xla_replica
from torchgate.worker.torch_api import names, patches

# The results of the latest broadcast whose values were kept. Held, it is still executed.
_results: list[Any] = []


def follow(cleanup: ExitStack, tpu: Slice) -> None:
    """Whether or not it becomes a replica, no other process will answer it."""
    patches.XLA_RENDEZVOUS.wrap(cleanup, _rendezvous)
    patches.JOIN_GROUP.wrap(cleanup, lambda *given, **named: _join_group(tpu, *given, **named))
    patches.XLA_GROUP_BROADCAST.wrap_on_import(cleanup, _broadcast)
    # It would compare values that were never computed with those of ranks that do not exist.
    patches.DDP_SHAPE_CHECK.wrap(cleanup, lambda *_, **__: None)


def join() -> None:
    if names.XLA_IS_RUNNING() and not names.XLA_REPLICAS():
        raise UserError(
            "it opened the TPU before its replica could start, which fails on a real one too",
            "Use the device only in the workload, or in the function that is launched.",
        )
    if not names.XLA_IS_RUNNING():
        names.XLA_START_REPLICA(0, names.XLA_TPU_DEVICES())
        names.XLA_CACHE_WORLD()


def _join_group(
    tpu: Slice, original: Callable[..., Any], backend: Any = "xla", *_: Any, **named: Any
) -> None:
    runtime: Any = importlib.import_module("torch_xla.runtime")
    # Under torchrun, this call is what makes a process a replica.
    if "WORLD_SIZE" in os.environ and not runtime.is_spmd():
        join()
    is_replica = names.XLA_IS_RUNNING() and names.XLA_REPLICAS()
    xla_replica.join_group(original, backend, tpu.chips if is_replica else 1)


def _rendezvous(_: Any, payload: bytes = b"", *__: Any, **___: Any) -> list[bytes]:
    """torch_xla exchanges the bytes through the device, which computes nothing."""
    runtime: Any = importlib.import_module("torch_xla.runtime")
    importlib.import_module("torch_xla").sync()
    return [payload] * int(runtime.world_size())


def _broadcast(original: Callable[..., Any], group: Any, tensors: list[Any], options: Any) -> Any:
    """Whole numbers from the host, such as the order of DDP's buckets, must come back unchanged."""
    is_whole = not any(each.is_floating_point() or each.is_complex() for each in tensors)
    if is_whole and not any(names.XLA_IS_PENDING(tensors)):
        tensors = _results[:] = [torch.empty_like(each) for each in tensors]
    return original(group, tensors, options)
