"""`ranks=N`: this process is rank 0 of a group whose other ranks seem to hold what it holds."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch

from torchgate.worker.errors import UserError
from torchgate.worker.probes.op import tensors
from torchgate.worker.torch_api.patching import intercept, wrap

# torch's fake group leaves the results of these unwritten. Each takes its results first.
_UNWRITTEN = (
    *("_reduce_scatter_base_", "reduce_scatter_", "reduce_scatter_tensor_coalesced_"),
    *("alltoall_", "alltoall_base_", "allgather_into_tensor_coalesced_", "gather_", "scatter_"),
)
# DDP and its hooks ask for these ops' futures, which torch's fake group leaves empty.
_AWAITED = ("allreduce_", "broadcast_", "allgather_", "_allgather_base_", "_reduce_scatter_base_")


def join(ranks: int, device: str, cleanup: ExitStack) -> None:
    """Code written for torchrun finds its variables, and its own calls to join do nothing."""
    dist: Any = torch.distributed
    if not dist.is_available():
        raise UserError("ranks needs torch.distributed, which this build of torch lacks")
    os.environ.update(
        RANK="0",
        LOCAL_RANK="0",
        GROUP_RANK="0",
        WORLD_SIZE=str(ranks),
        LOCAL_WORLD_SIZE=str(ranks if device == "cpu" else 1),
        MASTER_ADDR="127.0.0.1",
        MASTER_PORT="29500",
        TORCHELASTIC_RUN_ID="torchgate",
    )
    importlib.import_module("torch.testing._internal.distributed.fake_pg")
    if not dist.is_initialized():
        dist.init_process_group("fake", store=dist.HashStore(), rank=0, world_size=ranks)
    elif dist.get_backend() != "fake":
        raise UserError(
            "its file made a process group on import",
            "Move init_process_group into the workload, or leave it to ranks.",
        )
    for module in (dist, dist.distributed_c10d, dist.device_mesh):
        for name in ("init_process_group", "destroy_process_group", "monitored_barrier"):
            if hasattr(module, name):
                wrap(cleanup, module, name, lambda *_, **__: None)
    wrap(cleanup, dist.distributed_c10d, "_new_group_with_tag", _new_group)
    for name in _UNWRITTEN:
        intercept(cleanup, getattr(torch.ops.c10d, name).default, _echo)
    for name in _AWAITED:
        intercept(cleanup, getattr(torch.ops.c10d, name).default, _completed)


def _new_group(
    original: Callable[..., Any], ranks: Any, timeout: Any, *_: Any, **keywords: Any
) -> Any:
    """Whichever backend is asked for."""
    kept = {name: keywords[name] for name in keywords.keys() & {"pg_tag", "group_desc"}}
    return original(ranks, timeout, **kept)


def _completed(original: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    outputs, _ = original(*arguments, **keywords)
    return outputs, _finished(outputs)


def without_data(op: Any, outputs: Any) -> Any:
    """What one of c10d's ops returns when there is nothing to send."""
    work = _finished(outputs)
    return {1: work, 2: (outputs, work)}.get(len(op._schema.returns))


def _finished(outputs: Any) -> Any:
    future = torch.futures.Future()
    future.set_result(tensors([outputs]))
    return torch._C._distributed_c10d._create_work_from_future(future).boxed()


def _echo(original: Callable[..., Any], outputs: Any, inputs: Any, *rest: Any, **more: Any) -> Any:
    """Fill the results with this rank's own data, so that no garbage decides the step's path."""
    result = original(outputs, inputs, *rest, **more)
    sources = tensors([inputs])
    for number, output in enumerate(tensors([outputs]) if sources else ()):
        source = sources[number % len(sources)].detach().flatten()
        repeats = -(-output.numel() // max(source.numel(), 1))
        if source.numel():
            source = source.repeat(repeats) if repeats > 1 else source
            output.detach().copy_(source[: output.numel()].view_as(output))
    return result
