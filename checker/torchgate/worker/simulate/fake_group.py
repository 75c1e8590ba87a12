"""`ranks=N`: this process is one rank of a group whose other ranks seem to hold what it holds.

- A gather: The other ranks seem to hold what this one holds.
- A reduction or a broadcast: This rank's own values.
- A receive: The last small integer tensor of its shape that was sent, or else zeros.
- A receive of objects: Those last sent, or else the list as it was.
- `get_backend`: `gloo` for a `new_group` that asks for it, and otherwise `fake`.
- A store: It holds only what this rank sets. A `TCPStore` opens no socket.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch

from torchgate.model.scripts import rank_variables
from torchgate.model.workload import Workload
from torchgate.trace import op_names
from torchgate.worker.errors import UserError
from torchgate.worker.simulate import absent_ranks
from torchgate.worker.torch_api import names, ops, patches, process_groups
from torchgate.worker.torch_api.tensors import tensors

MAX_KEPT_ELEMENTS = 1 << 16


def join(workload: Workload, cleanup: ExitStack) -> None:
    """Code written for torchrun finds its variables, and a group that is ready."""
    dist: Any = torch.distributed
    if not dist.is_available():
        raise UserError("ranks needs torch.distributed, which this build of torch lacks")
    os.environ.update(rank_variables(workload))
    if dist.is_initialized() and dist.get_backend() != "fake":
        raise UserError(
            "its file made a process group on import",
            "Move init_process_group into the workload, or leave it to ranks.",
        )
    imitate_peers(workload, cleanup, has_nccl=False)

    def initialise(original: Callable[..., None], *_: Any, **__: Any) -> None:
        if not dist.is_initialized():
            original("fake", store=dist.HashStore(), rank=workload.rank, world_size=workload.ranks)

    initialise(dist.init_process_group)
    for patch in patches.JOINING_CALLS:
        if patch.exists():  # Not every release imports each function into each module.
            patch.wrap(cleanup, initialise)


def imitate_peers(workload: Workload, cleanup: ExitStack, has_nccl: bool) -> None:
    """Give the collectives of torch's fake backend their results."""
    absent_ranks.stand_in(workload, cleanup, has_nccl)
    peer = _Peer()
    imitations: list[tuple[Sequence[str], Callable[..., Any]]] = [
        ((*op_names.FAKE_UNWRITTEN, process_groups.COALESCED_GATHER), _echo),
        ([op_names.FAKE_SEND], peer.send),
        (op_names.FAKE_RECEIVES, peer.receive),
    ]
    for collectives, imitate in imitations:
        for name in collectives:
            patches.collective(name).wrap(
                cleanup, partial(_on_host, imitate) if has_nccl else imitate
            )
    for name in ops.c10d_ops():
        is_gather = name == process_groups.SINGLE_GATHER
        patches.collective(name).wrap(cleanup, _gather if is_gather else _completed)


def group_in(arguments: Sequence[Any]) -> Any:
    """That of one of c10d's ops, or None."""
    boxed = (each for each in arguments if isinstance(each, torch.ScriptObject))
    return next(map(torch.distributed.ProcessGroup.unbox, boxed), None)


def _on_host(imitate: Callable[..., Any], original: Any, *arguments: Any, **keywords: Any) -> Any:
    if any(each.is_cuda for each in tensors(arguments)):
        return original(*arguments, **keywords)
    return imitate(original, *arguments, **keywords)


def _is_imitated(arguments: Sequence[Any]) -> bool:
    gpu = next((each.device for each in tensors(arguments) if each.is_cuda), None)
    return gpu is None or process_groups.is_fake_on(gpu, group_in(arguments))


def _gather(original: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    if not _is_imitated(arguments):
        return original(*arguments, **keywords)
    return _echo(lambda output, *_: (output, _finished(output)), *arguments)


def _completed(original: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """The fake group's own work has no future, for which DDP and async calls ask."""
    result = original(*arguments, **keywords)
    if result is None or not _is_imitated(arguments):
        return result
    if isinstance(result, tuple):
        return result[0], _finished(result[0])
    return _finished(arguments[0])


class _Peer:
    """What is received is the last tensor of its shape and type that was sent, or else zeros."""

    def __init__(self) -> None:
        self.sent: dict[object, Any] = {}

    def send(self, _: Any, sent: Any, *rest: Any) -> Any:
        """Only small whole numbers are kept, since those carry sizes and pickled objects."""
        for tensor in sent:
            if not tensor.is_floating_point() and tensor.numel() <= MAX_KEPT_ELEMENTS:
                self.sent[tensor.shape, tensor.dtype] = tensor.clone()
        return _finished(sent)

    def receive(self, _: Any, buffers: Any, *rest: Any) -> Any:
        for buffer in buffers:
            known = self.sent.get((buffer.shape, buffer.dtype))
            buffer.detach().zero_() if known is None else buffer.copy_(known)
        return _finished(buffers)


def without_data(op: Any, outputs: Any) -> Any:
    """What one of c10d's ops returns when there is nothing to send."""
    work = _finished(outputs)
    return {1: work, 2: (outputs, work)}.get(len(names.schema_of(op).returns))


def _finished(outputs: Any) -> Any:
    future = torch.futures.Future()
    future.set_result(tensors([outputs]))
    return names.WORK_FROM_FUTURE(future).boxed()


def _echo(original: Callable[..., Any], outputs: Any, inputs: Any, *rest: Any, **more: Any) -> Any:
    """Fill the results with this rank's own data, so that no garbage decides the step's path."""
    result = original(outputs, inputs, *rest, **more)
    sources = tensors([inputs])
    for number, output in enumerate(tensors([outputs])):
        if not sources:  # Another rank scatters.
            output.detach().zero_()
            continue
        source = sources[number % len(sources)].detach().flatten()
        repeats = -(-output.numel() // max(source.numel(), 1))
        if source.numel():
            source = source.repeat(repeats) if repeats > 1 else source
            output.detach().copy_(source[: output.numel()].view_as(output))
    return result
