"""Fits the constants for server GPUs, Triton and links to timings of kernels and collectives.

No whole step is fitted to. kernel_timings.py reads the sources, and docs/benchmarks.md lists them.
"""

import argparse
import math
import statistics
from collections import defaultdict
from pathlib import Path

import kernel_timings
from common import row
from fitting import Estimator, Key, Point, fit

from torchgate.estimate.gpu import fitted, fitted_to_kernels
from torchgate.estimate.gpu.kinds import kind_of

LINKS = {"link.rate": 0.8, "link.knee": 1e-5, "link.start": 8e-6}
# What no timing covers keeps these values.
ASSUMED = {
    **dict.fromkeys(("half.rate", "float8.rate", "float4.rate", "float32.rate"), 1.0),
    "attention.ramp": 0.0,
    "attention.other_types": 0.78,
    "nvls.rate": 0.0,
    "triton.dot": 0.85,
    "softmax.row": 0.0,
    "matmul.misaligned_bytes": 0.0,
    "convolution.few_channels": 1.0,
    "softmax_backward.memory": 1.0,
    "softmax_backward.element": 50.0,
    "scan.memory": 1.0,
    "scan.element": 50.0,
    **LINKS,
}
# For all GPUs.
SHARED = {
    "power": 0.5,
    "network.rate": 0.8,
    "network.knee": 1e-4,
    "triton.instruction": 1,
    "triton.memory": 1.05,
    "triton.element": 20,
    "flash.backward": 0.8,
    "efficient.backward": 0.8,
    "attention.backward.memory": 1.5,
    "recent.rate": 0.7,
    "recent.backward": 0.8,
    "recent.score": 10,
}
# For the A100 and its successors, these start from timm's values.
REFITTED = (
    *("cache.", "overlap", "row", "matmul.ramp", "matmul.memory", "matmul.misaligned"),
    *("flash.", "efficient.", "attention.memory"),
    *("elementwise.element", "strided.", "reduction.", "layer_norm.", "softmax."),
)
FOR_SERVERS = {
    "attention.ramp": 64,
    "softmax.row": 30_000,
    "softmax_backward.memory": 1.2,
    "matmul.misaligned_bytes": 0.2,
    "convolution.few_channels": 10,
}
OF_A_CHIP = {
    "half.rate": 0.75,
    "float8.rate": 0.65,
    "float4.rate": 0.5,
    "float32.rate": 0.8,
    "memory.rate": 0.9,
    "nvls.rate": 0.75,
    **LINKS,
}
# ml-engineering's best matmuls on an A100 of 400 W and on one of 300 W, in TFLOP/s.
A100_POWER = round(math.log(271.2 / 252.9) / math.log(400 / 300), 2)
# A chip's prices of a kind are called measured if so many of its points have that kind.
ENOUGH = 10


def priors_for(points: list[Point]) -> dict[Key, float]:
    found = {("all", name): value for name, value in SHARED.items()}
    found |= {("servers", k): n for k, n in fitted.FITTED.items() if k.startswith(REFITTED)}
    found |= {("servers", name): value for name, value in FOR_SERVERS.items()}
    found |= {("pcie", name): value for name, value in LINKS.items()}
    found |= {("b200", name): SHARED[name] for name in ("recent.rate", "recent.backward")}
    for each in (each for each in points if each.chip.timed_as != "geforce"):
        has_nvls = each.chip.capability[0] in (9, 10)
        own = {k: n for k, n in OF_A_CHIP.items() if has_nvls or k != "nvls.rate"}
        found |= {(each.chip.timed_as, name): value for name, value in own.items()}
        if "bursts" in each.tables[0]:
            found[each.tables[0], "half.rate"] = 0.8
    return found


def fitted_tables(points: list[Point]) -> dict[str, dict[str, float]]:
    fixed = {("timm", name): value for name, value in fitted.FITTED.items()}
    fixed |= {("all", name): value for name, value in ASSUMED.items()}
    fixed |= {("a100", "power"): A100_POWER, ("pcie", "nvls.rate"): 0.0}
    found = fixed | fit(points, priors_for(points), fixed)
    estimator = Estimator(points)
    ratios = estimator.totals(estimator.seconds(found)) / [each.seconds for each in points]
    by_source = defaultdict(list)
    for each, ratio in zip(points, ratios, strict=True):
        by_source[each.source].append(ratio)
    print("| Source | Points | Median error | Median ratio |")
    for source, own in by_source.items():
        error = statistics.median(abs(each - 1) for each in own)
        row(source, f"{len(own)} | {error:.1%} | {statistics.median(own):.2f}")
    tables = defaultdict(dict)
    for (table, name), value in sorted(found.items()):
        # A chip that was timed at all is no GeForce, so it keeps the priors for its rates.
        is_used = estimator.users[table, name] or not name.startswith(("link", "nvls"))
        if table != "timm" and "bursts" not in table and (is_used or table in ("all", "pcie")):
            tables[table][name] = value
    # These have the B200's multiprocessors.
    for table in ("gb200", "b300"):
        tables[table] |= {k: n for k, n in tables["b200"].items() if k.startswith("recent")}
    return tables


def measured_kinds(points: list[Point]) -> dict[str, tuple[str, ...]]:
    counts: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for each in (each for each in points if each.chip.name in kernel_timings.CHIPS):
        for kind in {kind_of(work) for work in each.work if not callable(work)}:
            counts[each.chip.name][kind] += len(each.work) == 1
    kinds = {chip: sorted(k for k, n in own.items() if n >= ENOUGH) for chip, own in counts.items()}
    return {chip: tuple(own) for chip, own in sorted(kinds.items()) if own}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repositories", type=Path, help="has the checkouts, under OWNER/NAME")
    parser.add_argument("liger", type=Path, help="a clone of linkedin/Liger-Kernel")
    parser.add_argument("blocks", type=Path, help="the folder of liger_blocks.py")
    given = parser.parse_args()
    readers = "matmuls", "collectives", "attention", "float32", "traces"
    every = [each for name in readers for each in getattr(kernel_timings, name)(given.repositories)]
    every += kernel_timings.blocks(given.liger, given.blocks)
    Path(fitted_to_kernels.__file__).write_text(
        f'"""{fitted_to_kernels.__doc__}"""\n\n'
        f"TABLES: dict[str, dict[str, float]] = {dict(fitted_tables(every))}\n"
        "# By chip: the kinds of kernel that were timed on it.\n"
        f"MEASURED: dict[str, tuple[str, ...]] = {measured_kinds(every)}\n"
    )
