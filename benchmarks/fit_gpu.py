"""Fits the GPU's constants to timm's tables, and reports the errors on the rest.

Only the RTX 3090 and 4090 tables are fitted to, and only the models whose name has an even CRC-32.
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

import numpy
from common import row
from scipy.optimize import least_squares
from timm_kernels import TABLES, is_even, published

from torchgate.estimate.chips import CHIPS
from torchgate.estimate.gpu import fitted
from torchgate.estimate.gpu.costs import Costs
from torchgate.estimate.gpu.kernels import Kernel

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
    "sorting.memory": 8, "sorting.element": 1000,
    "generated.memory": 1, "generated.element": 20,
    "generated_reduction.memory": 1.2, "generated_reduction.element": 50,
    "unmodelled.memory": 1, "unmodelled.element": 20,
}  # fmt: skip
# Nothing is faster than its data sheet, or than its own bytes.
MOST = {name: 1.0 for name in PRIORS if name.endswith(".rate")}
LEAST = {name: 1.0 for name in PRIORS if name.endswith(".memory")}
# A constant at e times its prior weighs as much as one model that is off by this share.
PULL = 0.15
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
        return is_even(self.model) and self.table[0] != "rtx5090"


def points(timm: Path, folder: Path) -> list[Point]:
    found = []
    for table in TABLES:
        own = folder / ("compiled" if table[2] == "compiled" else "eager")
        for model, (batch, size, seconds) in published(timm, table).items():
            file = own / f"{model}.pickle"
            recorded = pickle.loads(file.read_bytes()) if file.exists() else {}
            if kernels := recorded.get((table[1], batch, size)):
                found.append(Point(model, table, kernels, seconds, batch, size))
    return found


class Estimator:
    """Each kernel is priced once for a chip, however many models have it."""

    def __init__(self, data: list[Point]) -> None:
        numbers: dict[tuple[str, Kernel], int] = {}
        entries = [
            (n, numbers.setdefault((each.table[0], kernel), len(numbers)), count)
            for n, each in enumerate(data)
            for kernel, count in each.kernels.items()
        ]
        self.kernels = list(numbers)
        self.points, self.columns, self.counts = numpy.array(entries).T

    def seconds(self, constants: dict[str, float], only: list[int] | None = None) -> numpy.ndarray:
        costs = {name: Costs(CHIPS[name], constants) for name, _, _ in TABLES}
        chosen = self.kernels if only is None else (self.kernels[n] for n in only)
        return numpy.array([costs[chip].price(kernel).seconds for chip, kernel in chosen])

    def steps(self, seconds: numpy.ndarray) -> numpy.ndarray:
        return numpy.bincount(self.points, seconds[self.columns] * self.counts)

    def users(self) -> dict[str, list[int]]:
        """The kernels whose price depends on each constant."""
        found = defaultdict(list)

        class Watched(dict[str, float]):
            def __getitem__(self, name: str) -> float:
                if found[name][-1:] != [number]:
                    found[name].append(number)
                return PRIORS[name]

        for number, (chip, kernel) in enumerate(self.kernels):  # noqa: B007
            Costs(CHIPS[chip], Watched()).price(kernel)
        return found


def fit(data: list[Point]) -> dict[str, float]:
    """Least squares on logarithms, in which a model that is far off counts for less."""
    estimator, measured = Estimator(data), numpy.log([each.seconds for each in data])
    users, start = estimator.users(), numpy.log(list(PRIORS.values()))

    def constants(logs: numpy.ndarray) -> dict[str, float]:
        return dict(zip(PRIORS, map(float, numpy.exp(logs)), strict=True))

    def residuals(logs: numpy.ndarray) -> numpy.ndarray:
        steps = estimator.steps(estimator.seconds(constants(logs)))
        return numpy.concatenate([numpy.log(steps) - measured, PULL * (logs - start)])

    def slopes(logs: numpy.ndarray) -> numpy.ndarray:
        own = constants(logs)
        seconds, columns = estimator.seconds(own), []
        for name in PRIORS:
            moved = seconds.copy()
            moved[users[name]] = estimator.seconds(own | {name: own[name] * 1.001}, users[name])
            columns.append(numpy.log(estimator.steps(moved) / estimator.steps(seconds)) / 0.001)
        return numpy.vstack([numpy.array(columns).T, PULL * numpy.eye(len(PRIORS))])

    lower = numpy.log([LEAST.get(name, value / 100) for name, value in PRIORS.items()])
    upper = numpy.log([MOST.get(name, value * 100) for name, value in PRIORS.items()])
    inside = numpy.clip(start, lower + 0.01, upper - 0.01)
    found = least_squares(
        residuals, inside, slopes, (lower, upper), loss="soft_l1", f_scale=0.1, ftol=1e-3
    )
    return {name: float(f"{value:.3g}") for name, value in constants(found.x).items()}


def report(data: list[Point], constants: dict[str, float], plot: Path | None) -> None:
    estimator = Estimator(data)
    steps = estimator.steps(estimator.seconds(constants))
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
    if plot:
        draw({chip: tested[chip, "nchw", "eager"] for chip in ("rtx4090", "rtx5090")}, plot)


def draw(tested: dict[str, dict[str, tuple[float, Point]]], file: Path) -> None:
    from matplotlib import pyplot

    figure, plots = pyplot.subplots(1, len(tested), figsize=(9, 4.3), layout="constrained")
    for plot, (chip, own) in zip(plots, tested.items(), strict=True):
        pairs = [(point.seconds * 1e3, seconds * 1e3) for seconds, point in own.values()]
        ends = numpy.array([min(map(min, pairs)), max(map(max, pairs))])
        plot.fill_between(ends, ends * 0.9, ends * 1.1, color="0.85", label="within 10%")
        plot.loglog(*zip(*pairs, strict=True), ".", markersize=4)
        plot.set(title=f"{chip}, {len(own)} models", xlabel="measured ms", ylabel="estimated ms")
        plot.legend()
    figure.savefig(file, dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("timm", type=Path, help="a checkout of huggingface/pytorch-image-models")
    parser.add_argument("folder", type=Path, help="of timm_kernels.py")
    parser.add_argument("--write", action="store_true", help="fit anew, and rewrite fitted.py")
    parser.add_argument("--plot", type=Path, help="draw estimates against measurements here")
    given = parser.parse_args()
    every, values = points(given.timm, given.folder), fitted.FITTED
    if given.write:
        values = fit([each for each in every if each.is_fitted])
        lines = "".join(f'    "{name}": {value!r},\n' for name, value in values.items())
        text = f'"""{fitted.__doc__}"""\n\nFITTED: dict[str, float] = {{\n{lines}}}\n'
        Path(fitted.__file__).write_text(text)
    report(every, values, given.plot)
