"""The rates of each TPU generation, for one device.

FLOPs, HBM and interconnect rates are those of Google's page for each generation, under
cloud.google.com/tpu/docs. A link's rate is the page's rate for the chip, divided among its ports
and the two directions. A clock is the peak FLOPs divided by what the matrix units do in a cycle.

Those pages do not give v4's link rate, the vector unit's slots, the size from which a slice has
rings, or most generations' PCIe. These are the commonly quoted figures.
"""

from __future__ import annotations

from dataclasses import dataclass

# From asking for a transfer to its first byte. It is what the compiler's own cycles charge for
# each window of a loop fusion: 1,800 on v5e and 2,100 on v6e.
TRANSFER_LATENCY = 1.2e-6
# Operations on whole registers that a core's vector unit starts in one cycle.
VECTOR_SLOTS = 4


@dataclass(frozen=True)
class Chip:
    flops: float
    hertz: float
    hbm_rate: float
    # Bytes a second over one link, in one direction.
    link_rate: float
    # The interconnect's axes, and the fewest devices for which they all close into rings.
    axes: int
    torus: int
    matrix_width: int
    # Bytes a second over 16 lanes of PCIe, in one direction.
    host_rate: float
    cores: int = 1

    def vector_seconds(self, operations: float) -> float:
        return operations / (VECTOR_SLOTS * self.cores * self.hertz)


CHIPS = {
    "v4": Chip(275e12, 1.05e9, 1200e9, 50e9, 3, 64, 128, 16e9, cores=2),
    "v5e": Chip(197e12, 1.5e9, 819e9, 50e9, 2, 256, 128, 16e9),
    "v5p": Chip(459e12, 1.75e9, 2765e9, 100e9, 3, 64, 128, 16e9, cores=2),
    "v6e": Chip(918e12, 1.75e9, 1638e9, 100e9, 2, 256, 256, 64e9),
    # Each of the chip's two cores is a device, with half of the chip's rates.
    "tpu7x": Chip(2307e12 / 2, 2.2e9, 7380e9 / 2, 100e9 / 2, 3, 128, 256, 64e9 / 2),
}
