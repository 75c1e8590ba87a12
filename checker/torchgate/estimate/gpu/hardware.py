"""What a GPU keeps up: its data sheet's rates, with the constants that were fitted for it."""

from __future__ import annotations

from collections.abc import Mapping

from torchgate.estimate.events import Bound
from torchgate.estimate.gpu import fitted, fitted_to_kernels
from torchgate.estimate.gpu.kernels import Precision, Traffic
from torchgate.model.chips import Chip

# The least that a kernel keeps its stream, and the time from asking memory to its answer.
LATENCY, MEMORY_LATENCY = 2e-6, 0.5e-6
# Bytes a second between one multiprocessor and the L2 cache: 32 in each cycle, at about 2 GHz.
_CACHE_PORT = 64e9
# By compute capability: the share of the rate that code gets which was written for the A100's
# instructions, as flash attention and the kernels for misaligned rows are.
_OLDER_CODE = {9: 1 / 2, 10: 1 / 4}
_MOST_FOR_PCIE = 128e9


def is_for_servers(chip: Chip) -> bool:
    """Whether it has the multiprocessors of the A100 or its successors, and not a GeForce's."""
    return chip.capability == (8, 0) or chip.capability[0] in _OLDER_CODE


def link_table(chip: Chip) -> str:
    """The name of its links' constants. Without NVLink, its GPUs talk over the host's bus."""
    assert chip.rates
    return "pcie" if chip.rates.link <= min(chip.rates.bus, _MOST_FOR_PCIE) else chip.timed_as


def constants_of(chip: Chip) -> dict[str, float]:
    tables = fitted_to_kernels.TABLES
    servers = tables["servers"] if is_for_servers(chip) else {}
    own = (tables.get(name, {}) for name in (chip.timed_as, link_table(chip)))
    return fitted.FITTED | tables["all"] | servers | next(own) | next(own)


class Hardware:
    def __init__(self, chip: Chip, constants: Mapping[str, float] | None = None) -> None:
        assert chip.rates
        self.chip, self.rates = chip, chip.rates
        self.fitted = constants_of(chip) if constants is None else constants
        self.older_code = _OLDER_CODE.get(chip.capability[0], 1.0)
        # A server's multiprocessor has a port of twice the width.
        self.port = _CACHE_PORT * (1 + is_for_servers(chip))
        # Instructions a second of all threads, counted as two operations each. Until the A100 only
        # half of them can be in float32.
        self.operations = chip.rates.float32 * (2 if chip.capability <= (8, 0) else 1)

    def cache(self) -> float:
        """Bytes a second."""
        own = self.fitted["cache.rate"] * _CACHE_PORT * self.chip.multiprocessors
        return max(own, self.chip.bandwidth)

    def hits(self, size: float) -> float:
        """The share of so many bytes that is still in the cache when they are read again."""
        return 1 / (1 + (size / (self.fitted["cache.usable"] * self.chip.cache)) ** 2)

    def memory(self, traffic: Traffic) -> float:
        """What was just written or read is still in the cache, if the kernel's data fits there."""
        hits = (traffic.moved - traffic.cold) * self.hits(traffic.moved)
        rate = self.fitted["memory.rate"] * self.chip.bandwidth
        return (traffic.moved - hits) / rate + hits / self.cache()

    def both(self, compute: float, memory: float) -> tuple[float, Bound]:
        """Arithmetic and transfers overlap, but not fully."""
        power = 1 + self.fitted["overlap"]
        seconds = (compute**power + memory**power) ** (1 / power)
        return seconds + LATENCY, "compute" if compute > memory else "memory"

    def rate(self, precision: Precision) -> float:
        """FLOPs a second in a large matmul. A type that the tensor cores lack takes the next."""
        rates, fitted = self.rates, self.fitted
        if precision == "bfloat16":
            return self.rate("half" if rates.tf32 else "float32")
        if not (own := getattr(rates, precision)):
            return self.rate("float32" if precision == "tf32" else "half")
        group = {"tf32": "half", "int8": "float8", "float64": "float32"}.get(precision, precision)
        return float(own * fitted[f"{group}.rate"])

    def limited(self, seconds: float, busy: float) -> float:
        """Under a power limit. `busy` is how long the tensor cores would take alone."""
        if not (busy and self.chip.power < self.chip.rated_power):
            return seconds
        exponent = self.fitted["power"] * min(busy / seconds, 1)
        return float(seconds * (self.chip.rated_power / self.chip.power) ** exponent)
