"""`ranks=N` on a virtual GPU: torch's own NCCL backend, as one rank of a group of its copies."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch

from torchgate.model.chips import MAX_GPUS_IN_A_HOST
from torchgate.model.scripts import rank_variables
from torchgate.model.workload import Workload
from torchgate.trace import op_names
from torchgate.worker.simulate import absent_ranks, fake_group
from torchgate.worker.simulate.gpu import contents
from torchgate.worker.simulate.gpu.made_up import Value, known
from torchgate.worker.simulate.gpu.native import Unobserved, gpu
from torchgate.worker.torch_api import ops, patches, process_groups
from torchgate.worker.torch_api.tensors import is_fake, tensors


def follow(workload: Workload, cleanup: ExitStack) -> None:
    """In a group of any size, since a script may make one of its own with a single rank."""
    sent: dict[object, Value] = {}
    assert workload.chip
    # Some racks link the GPUs of many hosts.
    linked = workload.chip.linked
    linked = linked if linked > MAX_GPUS_IN_A_HOST else min(linked, workload.local_devices)
    for name in ops.c10d_ops():
        patches.collective(name).wrap(cleanup, partial(_collective, name, sent, linked))
    # DDP waits for events to time its first ten steps, and then only one in a hundred.
    patches.DDP_STATISTICS.wrap(cleanup, lambda *_: None)


def join(workload: Workload, cleanup: ExitStack) -> None:
    """A script joins by its own call. A function finds a group, which its own call replaces."""
    dist: Any = torch.distributed
    ranks, is_ours = workload.ranks or 1, not workload.script
    os.environ.update(rank_variables(workload))
    fake_group.imitate_peers(workload, cleanup, has_nccl=True)

    def initialise(original: Callable[..., None], *arguments: Any, **keywords: Any) -> None:
        nonlocal is_ours
        if is_ours and dist.is_initialized():
            is_ours = False
            dist.destroy_process_group()
        given = absent_ranks.given(original, arguments, keywords)
        alone = {"init_method": None, "store": dist.HashStore(), "world_size": ranks}
        original(**(given | alone | {"rank": workload.rank}))

    for patch in patches.JOINING_CALLS:
        if patch.exists():
            patch.wrap(cleanup, initialise)
    if is_ours:
        dist.init_process_group("nccl")


def _collective(
    name: str,
    sent: dict[object, Value],
    linked: int,
    run: Callable[..., Any],
    *arguments: Any,
    **keywords: Any,
) -> Any:
    with Unobserved():
        operands = [own for each in arguments if (own := tensors([each]))]
        group = fake_group.group_in(arguments)
        on_device = group and operands and operands[0][0].is_cuda and not is_fake(operands[0][0])
        if on_device:
            gpu().group_size.value = group.size()
            gpu().group_local.value = _local(name, group, arguments, linked)
            gpu().summed_over.value = 1
            before = [
                (own, own.contents) for own in filter(None, map(contents.region_of, operands[0]))
            ]
    result = run(*arguments, **keywords)
    if on_device:
        with Unobserved():
            # torch may have filled the results from a buffer that only NCCL would have written.
            for region, state in before:
                region.mark(state)
            _give_values(name, operands, gpu().summed_over.value, sent)
            if name == op_names.ALL_REDUCE:
                _let_go(result[-1])
    return result


def _local(name: str, group: Any, arguments: Sequence[Any], linked: int) -> int:
    """How many of a group share this rank's links. For a send or a receive, all or none."""
    host, ranks = torch.distributed.get_rank() // linked, process_groups.ranks_of(group)
    if name in (op_names.FAKE_SEND, op_names.FAKE_RECEIVES[0]):
        return len(ranks) if ranks[arguments[2]] // linked == host else 1
    return max(sum(rank // linked == host for rank in ranks), 1)


def _let_go(boxed_work: Any) -> None:
    """NCCL's backend holds an operand until a wait, or else until its watchdog thread next looks.

    DDP never waits, so its old buckets would be freed at no fixed time.
    """
    if work := torch.distributed.Work.unbox(boxed_work):
        gpu().driver.gpu_mute(1)
        try:
            work.wait()
        finally:
            gpu().driver.gpu_mute(0)


def _give_values(
    name: str, operands: list[list[Any]], factor: int, sent: dict[object, Value]
) -> None:
    """The results come first, and then any inputs that are apart from them."""
    for number, tensor in enumerate(operands[0]):
        key = tensor.shape, tensor.dtype
        source = contents.load(operands[-1][number % len(operands[-1])])
        if name == op_names.FAKE_SEND:
            sent[key] = source if source.data is None else known(source.data.clone(), source.real)
        elif name in op_names.FAKE_RECEIVES:
            contents.store(tensor, sent.get(key, Value(*key)))
        elif factor > 1 or len(operands) > 1:
            contents.store(
                tensor, _repeated(source, Value(tuple(tensor.shape), tensor.dtype), factor)
            )


def _repeated(source: Value, result: Value, factor: int) -> Value:
    if source.data is None or not (result.is_small and source.count):
        return result
    flat = source.data.flatten().repeat(-(-result.count // source.count))[: result.count]
    return known(
        (flat * factor if factor > 1 else flat).to(result.dtype).view(result.shape), source.real
    )
