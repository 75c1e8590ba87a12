"""Answers the calls of torch.distributed, other than collectives of tensors, that need a peer."""

from __future__ import annotations

import inspect
import itertools
import pickle
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch

from torchgate.model.workload import Workload
from torchgate.worker.torch_api import patches, process_groups

Original = Callable[..., Any]
dist: Any = torch.distributed
_MAX_COMMUNICATORS, _NCCL_ID_BYTES = 64, 128
_MAX_LISTS, _MAX_PICKLE_BYTES = 8, 1 << 16
# The first lists of objects that this rank sent, pickled, for a start as a later rank.
sent: list[str] = []


def stand_in(workload: Workload, cleanup: ExitStack, has_nccl: bool) -> None:
    sent.clear()
    make_fake = process_groups.MAKE_FAKE_BACKEND.get()
    # The options that a group is given are those of another backend.
    dist.Backend.register_backend(
        "fake",
        lambda group, _: make_fake(group, None),
        True,
        dist.Backend.backend_capability["fake"],
    )
    patches.MAKE_BACKENDS.wrap(cleanup, partial(_make_backends, has_nccl))
    patches.collective(process_groups.MONITORED_BARRIER_OP).wrap(cleanup, lambda *_, **__: None)
    process_groups.DEBUG_WRAPPER.wrap(cleanup, lambda _, wrapped_pg, **__: wrapped_pg)
    sent_lengths: set[int] = set()
    received = itertools.cycle(workload.received)
    for listed, around in (
        (
            (*patches.MONITORED_BARRIERS, process_groups.BARRIER_AFTER_JOINING),
            lambda *_, **__: None,
        ),
        (process_groups.SPLITS, _split),
        (process_groups.OBJECT_BROADCASTS, _broadcast_objects),
        (process_groups.OBJECT_SCATTERS, _scatter_objects),
        (process_groups.OBJECT_SENDS, partial(_send_objects, sent_lengths)),
        (process_groups.OBJECT_RECEIVES, partial(_receive_objects, sent_lengths, received)),
    ):
        for patch in listed:
            patch.wrap(cleanup, around)
    for method, patch in process_groups.WORK_METHODS.items():
        patch.wrap(cleanup, partial(_ask_work, method))
    local_store = _local_store()
    for patch in process_groups.TCP_STORES:
        patch.replace(cleanup, local_store)


def given(function: Original, arguments: Any, keywords: Any) -> dict[str, Any]:
    """The arguments of a call, by name. Within a step, its work would count as the user's."""
    return dict(inspect.signature(function).bind(*arguments, **keywords).arguments)


def _make_backends(has_nccl: bool, original: Original, *arguments: Any, **keywords: Any) -> Any:
    """Gloo would wait for the other ranks to connect. Its group keeps its name."""
    named = given(original, arguments, keywords)
    asked = named["backend"]
    backend = re.sub("gloo|mpi|ucc", "fake", asked) if has_nccl else "fake"
    unbound = {} if has_nccl else {"device_id": None}
    if has_nccl and named["group_rank"]:
        _publish_nccl_ids(named)
    group, store = original(**(named | unbound | {"backend": dist.Backend(backend)}))
    if store is not None and (has_nccl or asked == "gloo"):
        process_groups.rename_backend(group, asked)
    return group, store


def _publish_nccl_ids(group: dict[str, Any]) -> None:
    """A rank waits for the id of each communicator, which a lower rank would have stored."""
    store = dist.PrefixStore("cuda/", dist.PrefixStore(f"{group['group_name']}/", group["store"]))
    pairs = (f"{lower}:{group['group_rank']}" for lower in range(group["group_rank"]))
    for key in (*map(str, range(_MAX_COMMUNICATORS)), *pairs):
        store.set(key, bytes(_NCCL_ID_BYTES))


def _split(original: Original, *arguments: Any, **keywords: Any) -> Any:
    named = given(original, arguments, keywords)
    parent = named.get("parent_pg") or dist.group.WORLD
    own = next((each for each in named["split_ranks"] if parent.rank() in each), None)
    if own is None:
        return (
            dist.GroupMember.NON_GROUP_MEMBER if process_groups.SPLIT_RETURNS_NON_MEMBER else None
        )
    members = dist.get_process_group_ranks(parent)
    return dist.new_group(
        [members[rank] for rank in own],
        backend=named.get("backend") or dist.get_backend(parent),
        pg_options=named.get("pg_options"),
        group_desc=named.get("group_desc"),
    )


def _broadcast_objects(
    original: Original,
    object_list: Any,
    src: Any = None,
    group: Any = None,
    device: Any = None,
    group_src: Any = None,
) -> None:
    """The source holds the objects that this rank holds, so this rank can take its part."""
    if group != dist.GroupMember.NON_GROUP_MEMBER:
        original(object_list, dist.get_rank(), group, device)


def _scatter_objects(
    original: Original,
    scatter_object_output_list: Any,
    scatter_object_input_list: Any = None,
    src: Any = None,
    group: Any = None,
    group_src: Any = None,
) -> None:
    if group != dist.GroupMember.NON_GROUP_MEMBER:
        own = scatter_object_output_list
        inputs = scatter_object_input_list or own[:1] * dist.get_world_size(group)
        original(own, inputs, dist.get_rank(), group)


def _send_objects(
    lengths: set[int], original: Original, object_list: Any, *rest: Any, **more: Any
) -> Any:
    lengths.add(len(object_list))
    if len(sent) < _MAX_LISTS and len(pickled := pickle.dumps(object_list)) <= _MAX_PICKLE_BYTES:
        sent.append(pickled.hex())
    return original(object_list, *rest, **more)


def _receive_objects(
    lengths: set[int],
    received: Iterator[str],
    original: Original,
    object_list: Any,
    *rest: Any,
    **more: Any,
) -> Any:
    """A lower rank sends what the first rank sent, and any other what this rank sent."""
    named = given(original, (object_list, *rest), more)
    group = named.get("group") or dist.group.WORLD
    if (source := named.get("src")) is None:
        source = dist.get_global_rank(group, 1 if (own := named.get("group_src")) is None else own)
    if source < dist.get_rank() and (pickled := next(received, "")):
        object_list[:] = pickle.loads(bytes.fromhex(pickled))
    elif len(object_list) in lengths:
        source = original(object_list, *rest, **more)
        object_list[:] = map(process_groups.answer_to, object_list)
    return source


def _ask_work(method: str, original: Original, work: Any, *arguments: Any, **keywords: Any) -> Any:
    """What is received from any source comes from rank 1."""
    if not process_groups.is_imitated(work):
        return original(work, *arguments, **keywords)
    if method == "wait":
        return original(work)
    return True if method == "is_completed" else 1


def _local_store() -> type:
    keys = dist.HashStore()

    class TCPStore(dist.PrefixStore):  # type: ignore[misc]
        """It opens no socket and waits for no client. The stores of one port share their keys."""

        def __init__(self, host_name: str, port: int, *_: Any, **__: Any) -> None:
            super().__init__(str(port), keys)
            self.host, self.port = host_name, port

    return TCPStore
