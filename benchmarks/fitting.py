"""Fits constants of the GPU's costs to measured times, by least squares on their logarithms."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy
from scipy.optimize import least_squares

from torchgate.estimate.gpu.costs import price
from torchgate.estimate.gpu.hardware import Hardware
from torchgate.estimate.gpu.kernels import Kernel
from torchgate.model.chips import Chip

# A constant's table and name.
Key = tuple[str, str]
# A kernel, or a function that prices something else, such as a collective.
Work = Kernel | Callable[[Hardware], float]
# A constant at e times its prior weighs as much as one point that is off by this share.
PULL = 0.15


class Point(NamedTuple):
    chip: Chip
    # The tables that its constants come from. The first that has one gives it.
    tables: tuple[str, ...]
    work: Mapping[Work, float]
    seconds: float
    source: str = ""
    weight: float = 1.0


class Estimator:
    """Each kernel is priced once for a chip, however many points have it."""

    def __init__(self, points: Sequence[Point]) -> None:
        numbers: dict[tuple[Chip, tuple[str, ...], Work], int] = {}
        entries = [
            (n, numbers.setdefault((each.chip, each.tables, work), len(numbers)), count)
            for n, each in enumerate(points)
            for work, count in each.work.items()
        ]
        self.priced = list(numbers)
        self.points, self.columns, self.counts = numpy.array(entries, dtype=int).T
        # What depends on each constant.
        self.users: dict[Key, set[int]] = defaultdict(set)

    def seconds(self, constants: Mapping[Key, float], only: Sequence[int] = ()) -> numpy.ndarray:
        users, number = self.users, 0

        class Constants(dict[str, float]):
            def __init__(self, tables: tuple[str, ...]) -> None:
                self.tables = tables

            def __getitem__(self, name: str) -> float:
                key = next((e, name) for e in self.tables if (e, name) in constants)
                users[key].add(number)
                return constants[key]

        found = []
        for number in only or range(len(self.priced)):
            chip, tables, work = self.priced[number]
            gpu = Hardware(chip, Constants(tables))
            found.append(work(gpu) if callable(work) else price(gpu, work).seconds)
        return numpy.array(found)

    def totals(self, seconds: numpy.ndarray) -> numpy.ndarray:
        return numpy.bincount(self.points, seconds[self.columns] * self.counts)


def fit(
    points: Sequence[Point], priors: Mapping[Key, float], fixed: Mapping[Key, float]
) -> dict[Key, float]:
    """A point that is far off counts for less. Nothing beats its data sheet or its bytes."""
    estimator, measured = Estimator(points), numpy.log([each.seconds for each in points])
    start, weights = numpy.log(list(priors.values())), numpy.array([e.weight for e in points])

    def constants(logs: numpy.ndarray) -> dict[Key, float]:
        return {**fixed, **dict(zip(priors, map(float, numpy.exp(logs)), strict=True))}

    def residuals(logs: numpy.ndarray) -> numpy.ndarray:
        totals = estimator.totals(estimator.seconds(constants(logs)))
        return numpy.concatenate([numpy.log(totals) - measured, PULL * (logs - start)])

    def slopes(logs: numpy.ndarray) -> numpy.ndarray:
        own = constants(logs)
        seconds, columns = estimator.seconds(own), []
        for key in priors:
            moved = seconds.copy()
            if users := list(estimator.users[key]):
                moved[users] = estimator.seconds(own | {key: own[key] * 1.001}, users)
            columns.append(numpy.log(estimator.totals(moved) / estimator.totals(seconds)) / 0.001)
        return numpy.vstack([numpy.array(columns).T, PULL * numpy.eye(len(priors))])

    def loss(squares: numpy.ndarray) -> numpy.ndarray:
        """SciPy's soft L1 and its two derivatives, with each point's weight."""
        root = numpy.sqrt(1 + squares)
        every = numpy.concatenate([weights, numpy.ones(len(priors))])
        return numpy.array([2 * (root - 1), 1 / root, -0.5 / root**3]) * every

    own = priors.items()
    lower = numpy.log([1 if name.endswith(".memory") else n / 100 for (_, name), n in own])
    upper = numpy.log([1 if name.endswith(".rate") else n * 100 for (_, name), n in own])
    inside = numpy.clip(start, lower + 0.01, upper - 0.01)
    found = least_squares(
        residuals, inside, slopes, (lower, upper), loss=loss, f_scale=0.1, ftol=1e-4, max_nfev=40
    )
    return {key: float(f"{n:.3g}") for key, n in constants(found.x).items() if key in priors}
