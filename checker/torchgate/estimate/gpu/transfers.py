"""Copies over the bus, and NCCL's collectives by algorithm and link."""

from __future__ import annotations

import math

from torchgate.estimate import host
from torchgate.estimate.events import Cause, Cost
from torchgate.estimate.gpu.hardware import Hardware
from torchgate.model.chips import Rates

# The share of a link's rate that is left beside its protocol's own bytes.
_PAYLOAD = 0.8
_COPY_LATENCY = 4e-6
# The driver takes so few bytes of pageable memory without waiting for the stream.
MOST_BUFFERED = 64 << 10
# One hop within a host, and between two.
_HOP, _NETWORK_HOP = 1e-6, 5e-6
# NCCL has the switches reduce, with NVLS, only for so many GPUs of a host or more.
_LEAST_FOR_NVLS = 5
# NCCL's kernels hold about one multiprocessor in eight while they run.
_CORES = 1 / 8
ONE_HOP = ("ncclSend", "ncclRecv")
_WHOLE = ("ncclBroadcast", "ncclReduce")


def copy(cause: Cause, size: int, is_pinned: bool, rates: Rates) -> Cost:
    """Pageable memory goes through a buffer of the driver's, as fast as the host can copy."""
    rate = min(_PAYLOAD * rates.bus, math.inf if is_pinned else host.BANDWIDTH)
    name = f"{'' if is_pinned else 'pageable_'}{'upload' if cause == 'uploads' else 'download'}"
    return Cost(name, _COPY_LATENCY + size / rate, "bus", cause, cores=0)


def collective(gpu: Hardware, call: str, size: int, ranks: int, local: int) -> Cost:
    """`size` is that of the whole array, and `local` how many of the ranks share this one's links.

    A group over several hosts uses the network card of each of its GPUs.
    """
    if call == "ncclAlltoAll":
        return exchange(gpu, call, size * (local - 1) / ranks, size * (ranks - local) / ranks)
    hosts, share = -(-ranks // local), (ranks - 1) / ranks
    hops = (ranks - hosts) * _HOP + (hosts - 1) * _NETWORK_HOP
    tree = (local - 1) * _HOP + math.log2(hosts) * _NETWORK_HOP

    def seconds(moved: float) -> float:
        inside = _over(gpu, "link", moved) * (local > 1)
        return max(inside, _over(gpu, "network", moved / local) * (hosts > 1))

    if call != "ncclAllReduce":
        own = seconds(size) + tree if call in _WHOLE else seconds(size * share) + hops
    elif hosts == 1 and ranks >= _LEAST_FOR_NVLS and (nvls := gpu.fitted["nvls.rate"]):
        own = min(seconds(2 * size * share), seconds(size / nvls)) + 2 * hops
    else:
        own = min(seconds(2 * size * share) + 2 * hops, seconds(2 * size) + 2 * tree)
    return _cost(call, gpu.fitted["link.start"] + own * (ranks > 1))


def exchange(gpu: Hardware, call: str, inside: float, outside: float) -> Cost:
    """So many bytes go in one direction to GPUs of this host, and so many to other hosts."""
    own = max(_over(gpu, "link", inside), _over(gpu, "network", outside))
    return _cost(call, gpu.fitted["link.start"] + own + _NETWORK_HOP * bool(outside))


def _over(gpu: Hardware, link: str, size: float) -> float:
    """Smaller messages fill less of NCCL's pipeline. One that takes `knee` gets half the rate."""
    seconds = size / (getattr(gpu.rates, link) * gpu.fitted[f"{link}.rate"])
    return float(seconds + math.sqrt(seconds * gpu.fitted[f"{link}.knee"]))


def _cost(call: str, seconds: float) -> Cost:
    return Cost(call, seconds, "network", "collectives", cores=_CORES, basis="fitted")
