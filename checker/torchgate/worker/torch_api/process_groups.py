"""The private names and the patches with which one process stands in for a whole group."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import torch

from torchgate.worker.torch_api.lookup import Name
from torchgate.worker.torch_api.patching import Patch

_C10D = "torch.distributed.distributed_c10d"


def _exported(function: str, *modules: str) -> tuple[Patch, ...]:
    return tuple(Patch(f"{each}:{function}") for each in ("torch.distributed", _C10D, *modules))


GROUPS = Name(f"{_C10D}:_world")
MAKE_FAKE_BACKEND = Name("torch.testing._internal.distributed.fake_pg:_create_fake_pg")
UNKNOWN_OP = Name("torch:_C._distributed_c10d.OpType.UNKNOWN")

# These would wait for the other ranks.
MONITORED_BARRIER_OP = "c10d::monitored_barrier_"
BARRIER_AFTER_JOINING = Patch(f"{_C10D}:_store_based_barrier")
DEBUG_WRAPPER = Patch(f"{_C10D}:_create_process_group_wrapper")
TCP_STORES = Patch("torch.distributed:TCPStore"), Patch("torch.distributed.rendezvous:TCPStore")
# The fake backend cannot split, and torch 2.9's NCCL crashes in any but a process's first group.
SPLITS = _exported("split_group", "torch.distributed.device_mesh")
# These would unpickle bytes that no rank has sent.
OBJECT_BROADCASTS, OBJECT_SCATTERS, OBJECT_SENDS, OBJECT_RECEIVES = (
    _exported(f"{verb}_object_list") for verb in ("broadcast", "scatter", "send", "recv")
)
GROUP_RANKS = Name("torch.distributed.distributed_c10d:_world.pg_group_ranks")
# The fake backend's work refuses a timeout, may never complete, and has no source.
WORK_METHODS = {
    method: Patch(f"torch.distributed:Work.{method}")
    for method in ("wait", "is_completed", "source_rank", "_source_rank")
}
# What `split_group` gives a rank that is in no part.
SPLIT_RETURNS_NON_MEMBER = torch.__version__ >= "2.14"
# Beside `op_names.FAKE_UNWRITTEN`.
COALESCED_GATHER = "c10d::allgather_coalesced_"
# From 2.14 on. The fake backend refuses it.
SINGLE_GATHER = "c10d::gather_into_tensor_"


def is_imitated(work: Any) -> bool:
    return bool(work._get_op_type() == int(UNKNOWN_OP.value))


def is_fake_on(device: Any, group: Any) -> bool:
    return bool(group._get_backend(device).name() == "fake")


def rename_backend(group: Any, backend: str) -> None:
    """Sets what `get_backend` and `get_backend_config` say of it."""
    world = GROUPS.get()
    world.pg_map[group] = backend, world.pg_map[group][1]
    world.pg_backend_config[group] = str(torch.distributed.BackendConfig(backend))


def answer_to(sent: Any) -> Any:
    """A pipeline's next stage answers the shapes of its inputs with those of their gradients."""
    if type(sent).__name__ != "_StageForwardMeta":
        return sent
    metas = tuple(each if each.requires_grad else None for each in sent.forward_metas)
    return sys.modules[type(sent).__module__]._StageBackwardMeta(metas)


def ranks_of(group: Any) -> Sequence[int]:
    """In the whole job. A group that was not registered is taken to have the first ranks."""
    return list(GROUP_RANKS.get().get(group, ())) or range(group.size())
