"""On XLA, this process is replica 0 of a world whose other replicas seem to hold what it holds.

Each collective is traced for a group of one, and its result is then repeated or cut to the shape
that the whole group would give it.
"""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch

from torchgate.worker.errors import UserError
from torchgate.worker.torch_api import names, patches

Original = Callable[..., Any]
_rank = 0
_replicas = 1


def replicas() -> int:
    return _replicas


def join(count: int, cleanup: ExitStack) -> None:
    global _replicas
    _replicas = count
    runtime: Any = importlib.import_module("torch_xla.runtime")
    patches.XLA_WORLD_SIZE.replace(None, count)
    patches.XLA_OWN_ORDINAL.replace(None, 0)
    # With more devices, a collective would wait for replicas that never run.
    os.environ["CPU_NUM_DEVICES"] = "1"
    if names.XLA_IS_RUNNING() and runtime.global_runtime_device_count() > 1:
        raise UserError(
            "it opened several XLA devices before its replica could start",
            "Use the device only in the workload, or in the function that is launched.",
        )
    for patch in patches.XLA_DEVICE_COUNTS.values():
        patch.wrap(cleanup, lambda _: count)
    patches.XLA_USE_SPMD.wrap(cleanup, _refuse_spmd)
    patches.XLA_RENDEZVOUS.wrap(cleanup, _rendezvous)
    patches.JOIN_GROUP.wrap(cleanup, _init_process_group)
    for name, patch in patches.XLA_COLLECTIVES.items():
        patch.wrap(cleanup, _COLLECTIVES[name])


def set_variables(count: int) -> None:
    """For code that was written for torchrun."""
    os.environ.update(RANK=str(_rank), LOCAL_RANK="0", WORLD_SIZE=str(count))


def act_as(rank: int, cleanup: ExitStack) -> None:
    """Its device stays the first, and only the program is told another rank."""
    global _rank
    _rank = rank
    for patch in patches.XLA_ORDINALS.values() if rank else ():
        patch.replace_imported_too(cleanup, lambda: rank)


def _refuse_spmd(*_: Any, **__: Any) -> None:
    raise UserError(
        "it uses SPMD, in which one process drives all the devices",
        'Leave out ranks, and give the number of devices as env={"CPU_NUM_DEVICES": "4"}.',
    )


def _init_process_group(original: Original, backend: Any = "xla", *_: Any, **__: Any) -> None:
    join_group(original, backend, _replicas)


def join_group(original: Original, backend: Any, count: int) -> None:
    """No other process will come to the rendezvous."""
    if str(backend) == "xla":
        importlib.import_module("torch_xla.distributed.xla_backend")
    else:
        names.FAKE_BACKEND.get()
        backend = "fake"
    if not torch.distributed.is_initialized():
        original(backend, store=torch.distributed.HashStore(), rank=_rank % count, world_size=count)


def _rendezvous(original: Original, *arguments: Any, **keywords: Any) -> list[bytes]:
    payloads = original(*arguments, **keywords)
    return [payloads[0]] * len(payloads)


def _gathered(value: Any, dim: int, count: int) -> Any:
    return torch.cat([value] * count, dim)


def _scattered(value: Any, dim: int, count: int) -> Any:
    return value.narrow(dim, 0, value.shape[dim] // count)


def _call(collective: str, *arguments: Any) -> Any:
    return patches.XLA_COLLECTIVES[collective].get()(*arguments)


def _all_reduce(original: Original, kind: str, value: Any, scale: float, _: Any, pin: bool) -> Any:
    return original(kind, value, scale, [], pin)


def _all_gather(original: Original, value: Any, dim: int, count: int, _: Any, *rest: Any) -> Any:
    return _gathered(original(value, dim, 1, [], *rest), dim, count)


def _all_gather_out(_: Original, output: Any, value: Any, token: Any, *rest: Any) -> Any:
    output.copy_(_call("all_gather", value, *rest, None, None))
    return token


def _all_gather_coalesced(
    original: Original, values: Any, token: Any, dim: int, count: int, _: Any, pin: bool
) -> list[Any]:
    *results, token = original(values, token, dim, 1, [], pin)
    return [*(_gathered(each, dim, count) for each in results), token]


def _all_gather_coalesced_out(_: Original, outputs: Any, *rest: Any) -> Any:
    return _copied(outputs, _call("all_gather_coalesced", *rest))


def _reduce_scatter(original: Original, *arguments: Any) -> tuple[Any, Any]:
    kind, value, token, scale, dim, count, _, *rest = arguments
    result, token = original(kind, value, token, scale, dim, 1, [], *rest)
    return _scattered(result, dim, count), token


def _reduce_scatter_out(_: Original, kind: str, output: Any, *rest: Any) -> Any:
    return _copied([output], _call("reduce_scatter", kind, *rest, None, None))


def _reduce_scatter_coalesced(original: Original, *arguments: Any) -> list[Any]:
    kind, values, token, scale, dim, count, _, pin = arguments
    *results, token = original(kind, values, token, scale, dim, 1, [], pin)
    return [*(_scattered(each, dim, count) for each in results), token]


def _reduce_scatter_coalesced_out(_: Original, kind: str, outputs: Any, *rest: Any) -> Any:
    return _copied(outputs, _call("reduce_scatter_coalesced", kind, *rest))


def _copied(outputs: Any, results_and_token: Any) -> Any:
    *results, token = results_and_token
    for output, result in zip(outputs, results, strict=True):
        output.copy_(result)
    return token


def _all_to_all(original: Original, *arguments: Any) -> tuple[Any, Any]:
    value, token, split, concat, count, _, pin = arguments
    result, token = original(value, token, split, concat, 1, [], pin)
    return _gathered(_scattered(result, split, count), concat, count), token


def _permute(original: Original, value: Any, token: Any, _: Any) -> Any:
    return original(value, token, [[0, 0]])


def _send_or_receive(_: Original, value: Any, token: Any, channel: int) -> Any:
    return _call("collective_permute", value, token, [])


_COLLECTIVES: dict[str, Original] = {
    "all_reduce": _all_reduce,
    "all_reduce_inplace": _all_reduce,
    "all_gather": _all_gather,
    "all_gather_out": _all_gather_out,
    "all_gather_coalesced": _all_gather_coalesced,
    "all_gather_coalesced_out": _all_gather_coalesced_out,
    "reduce_scatter": _reduce_scatter,
    "reduce_scatter_out": _reduce_scatter_out,
    "reduce_scatter_coalesced": _reduce_scatter_coalesced,
    "reduce_scatter_coalesced_out": _reduce_scatter_coalesced_out,
    "all_to_all": _all_to_all,
    "collective_permute": _permute,
    "send": _send_or_receive,
    "recv": _send_or_receive,
}
