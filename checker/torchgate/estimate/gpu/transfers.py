"""Copies over the bus, and NCCL's collectives by algorithm and link."""

from __future__ import annotations

import math

from torchgate.estimate import host
from torchgate.estimate.events import Cause, Cost
from torchgate.model.chips import MAX_GPUS_IN_A_HOST, Rates

# The share of a link's rate that is left beside its protocol's own bytes.
_PAYLOAD = 0.8
_COPY_LATENCY = 4e-6
# The driver takes so few bytes of pageable memory without waiting for the stream.
MOST_BUFFERED = 64 << 10
# Starting a collective, and one hop within a host and between two.
_START, _HOP, _NETWORK_HOP = 8e-6, 1e-6, 5e-6
# NCCL's kernels hold about one multiprocessor in eight while they run.
_CORES = 1 / 8
_ONE_HOP = ("ncclSend", "ncclRecv")
_WHOLE = ("ncclBroadcast", "ncclReduce")


def copy(cause: Cause, size: int, is_pinned: bool, rates: Rates) -> Cost:
    """Pageable memory goes through a buffer of the driver's, as fast as the host can copy."""
    rate = min(_PAYLOAD * rates.bus, math.inf if is_pinned else host.BANDWIDTH)
    name = f"{'' if is_pinned else 'pageable_'}{'upload' if cause == 'uploads' else 'download'}"
    return Cost(name, _COPY_LATENCY + size / rate, "bus", cause, cores=0)


def collective(call: str, size: int, ranks: int, world: int, rates: Rates) -> Cost:
    """`size` is that of the whole array. A group that fits in a host is taken to lie in one.

    A larger group is spread evenly over the hosts, and uses the network card of each of its GPUs.
    """
    hosts = 1 if ranks <= MAX_GPUS_IN_A_HOST else min(ranks, -(-world // MAX_GPUS_IN_A_HOST))
    hosts = max(hosts, -(-ranks // MAX_GPUS_IN_A_HOST))
    local = ranks / hosts
    rate = _PAYLOAD * (rates.link if hosts == 1 else min(rates.link, local * rates.network))
    ring = size * (ranks - 1) / ranks / rate + (ranks - hosts) * _HOP + (hosts - 1) * _NETWORK_HOP
    tree = size / rate + (local - 1) * _HOP + math.log2(hosts) * _NETWORK_HOP
    if call in _ONE_HOP or call == "ncclAlltoAll":
        # Each rank sends by itself. A receive runs beside the send that is grouped with it.
        direct = _PAYLOAD * (rates.link if hosts == 1 else rates.network)
        seconds = size * (1 / 2 if call in _ONE_HOP else (ranks - 1) / ranks) / direct
    elif call == "ncclAllReduce":
        seconds = 2 * min(ring, tree)
    else:
        seconds = tree if call in _WHOLE else ring
    start = _HOP if call in _ONE_HOP else _START
    return Cost(call, start + seconds * (ranks > 1), "network", "collectives", cores=_CORES)
