"""Fits the GPU's constants to timm's tables, and reports the errors on the rest.

Only inference on the RTX 3090 and 4090 is fitted to, for the models whose name has an even CRC-32.
The kernels come from timm_kernels.py. timm's batches keep the GPU busy, so a step's time is taken
to be that of its kernels.
"""

import argparse
import math
import pickle
import re
import statistics
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

import fitting
import numpy
from common import row
from timm_kernels import TABLES, is_even, published

from torchgate.estimate.gpu import fitted, fitted_to_kernels
from torchgate.estimate.gpu.kernels import Kernel
from torchgate.formats import chips

CHIPS, OTHERS = chips.listed(), fitted_to_kernels.TABLES["all"]
# Where the search starts, and where a constant stays if the tables say nothing about it.
PRIORS = {
    "memory.rate": 0.9,
    "cache.usable": 0.7, "cache.rate": 0.5,
    "overlap": 2, "row": 30000,
    "matmul.ramp": 32, "matmul.rate": 0.95, "matmul.memory": 1, "matmul.misaligned": 0.3,
    "convolution.ramp": 32,
    "pointwise.rate": 0.9, "pointwise.memory": 1, "pointwise.transposing": 1.5,
    "dense.rate": 0.9, "dense.memory": 1, "dense.transposing": 1.5,
    "grouped.rate": 0.9, "grouped.memory": 1, "grouped.transposing": 1.5,
    "depthwise.last.tap": 10, "depthwise.last.result": 100,
    "depthwise.first.tap": 10, "depthwise.first.result": 100,
    "depthwise.own.tap": 40, "depthwise.own.result": 100,
    "depthwise.memory": 1,
    "flash.rate": 0.9, "flash.score": 20,
    "efficient.rate": 0.7, "efficient.score": 40,
    "attention.memory": 1,
    "elementwise.memory": 1, "elementwise.element": 20,
    "strided.memory": 1, "strided.element": 150,
    "reduction.memory": 1, "reduction.element": 50,
    "layer_norm.memory": 1, "layer_norm.element": 100,
    "batch_norm.memory": 1, "batch_norm.element": 100,
    "group_norm.memory": 1.5, "group_norm.element": 100,
    "softmax.memory": 1, "softmax.element": 100,
    "pooling.memory": 1, "pooling.element": 50,
    "concatenation.memory": 1, "concatenation.element": 100,
    "indexing.memory": 1.5, "indexing.element": 200,
}  # fmt: skip
Table = tuple[str, str, str]


class Point(NamedTuple):
    model: str
    table: Table
    kernels: Counter[Kernel]
    seconds: float
    batch: int
    size: int

    @property
    def is_fitted(self) -> bool:
        return is_even(self.model) and self.table[0] != "rtx5090" and self.table[2] != "training"


def points(timm: Path, folder: Path) -> list[Point]:
    found = []
    for table in TABLES:
        own = folder / ("compiled" if table[2] == "compiled" else "eager")
        for model, (batch, size, seconds) in published(timm, table).items():
            file = own / f"{model}.pickle"
            recorded = pickle.loads(file.read_bytes()) if file.exists() else {}
            if kernels := recorded.get((table[1], batch, size, table[2] == "training")):
                found.append(Point(model, table, kernels, seconds, batch, size))
    return found


def _priced(data: list[Point]) -> list[fitting.Point]:
    return [fitting.Point(CHIPS[e.table[0]], ("timm", "all"), e.kernels, e.seconds) for e in data]


def _keyed(table: str, constants: dict[str, float]) -> dict[fitting.Key, float]:
    return {(table, name): value for name, value in constants.items()}


def fit(data: list[Point]) -> dict[str, float]:
    found = fitting.fit(_priced(data), _keyed("timm", PRIORS), _keyed("all", OTHERS))
    return {name: value for (_, name), value in found.items()}


def report(data: list[Point], constants: dict[str, float]) -> None:
    estimator = fitting.Estimator(_priced(data))
    steps = estimator.totals(estimator.seconds(_keyed("timm", constants) | _keyed("all", OTHERS)))
    tested: dict[Table, dict[str, tuple[float, Point]]] = defaultdict(dict)
    for point, seconds in zip(data, steps, strict=True):
        if not point.is_fitted:
            tested[point.table][point.model] = seconds, point
    print("| Table | Models | Median error | Median ratio | 90th percentile of the error |")
    for table, own in tested.items():
        ratios = [seconds / point.seconds for seconds, point in own.values()]
        errors = [abs(each - 1) for each in ratios]
        middle, worst = statistics.median(errors), numpy.quantile(errors, 0.9)
        row(
            ", ".join(table),
            f"{len(own)} | {middle:.1%} | {statistics.median(ratios):.2f} | {worst:.0%}",
        )
    for first, second in (
        (("rtx4090", "nchw", "eager 2.4"), ("rtx4090", "nhwc", "eager 2.4")),
        (("rtx3090", "nchw", "eager 2.4"), ("rtx3090", "nhwc", "eager 2.4")),
        (("rtx4090", "nchw", "eager"), ("rtx4090", "nchw", "compiled")),
    ):
        right, usual = [], []
        for model in tested[first].keys() & tested[second].keys():
            (a, one), (b, other) = tested[first][model], tested[second][model]
            real = one.seconds / one.batch / (other.seconds / other.batch)
            if one.size == other.size and abs(math.log(real)) >= math.log(1.1):
                right.append((a / one.batch > b / other.batch) == (real > 1) and a != b)
                usual.append(real > 1)
        row(
            f"Faster of {first} and {second}",
            f"right in {sum(right)} of {len(right)}; the second is in {sum(usual)}",
        )
    families = defaultdict(list)
    for model, (seconds, point) in tested[next(iter(TABLES))].items():
        families[re.split(r"[\d_]", model.removeprefix("tf_"))[0]].append(seconds / point.seconds)
    middles = {name: statistics.median(each) for name, each in families.items()}
    for name in sorted(middles, key=lambda each: -abs(math.log(middles[each])))[:12]:
        row(f"{name}, {len(families[name])} models", f"{middles[name]:.2f} times the measured time")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("timm", type=Path, help="a checkout of huggingface/pytorch-image-models")
    parser.add_argument("folder", type=Path, help="of timm_kernels.py")
    parser.add_argument("--write", action="store_true", help="fit anew, and rewrite fitted.py")
    given = parser.parse_args()
    every, values = points(given.timm, given.folder), fitted.FITTED
    if given.write:
        values = fit([each for each in every if each.is_fitted])
        lines = "".join(f'    "{name}": {value!r},\n' for name, value in values.items())
        text = f'"""{fitted.__doc__}"""\n\nFITTED: dict[str, float] = {{\n{lines}}}\n'
        Path(fitted.__file__).write_text(text)
    report(every, values)
