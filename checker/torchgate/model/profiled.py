"""What `torch.profiler` saw on a real GPU, and how the prices compare with it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple


class ProfiledKernel(NamedTuple):
    name: str
    seconds: float
    blocks: int
    threads: int


@dataclass(frozen=True)
class ProfiledOp:
    """The innermost op that launched some kernels. The lists have one item for each argument."""

    name: str
    # Each is a list of sizes, or a list of such lists. They are empty if none were recorded.
    shapes: list[Any]
    strides: list[Any]
    types: list[str]
    values: list[str]
    kernels: list[ProfiledKernel]

    @property
    def seconds(self) -> float:
        return sum(each.seconds for each in self.kernels)


@dataclass(frozen=True)
class Profiled:
    device: str
    ops: list[ProfiledOp]


class Compared(NamedTuple):
    """One op, or all of a kind."""

    kind: str
    measured: float
    estimated: float
    ops: int = 1

    @property
    def error(self) -> float:
        return self.estimated / self.measured - 1


@dataclass(frozen=True)
class Calibration:
    chip: str
    # Each op that could be priced, with the prices as they were.
    points: tuple[Compared, ...]
    kinds: tuple[Compared, ...]
    total: Compared
    # By the op's name: the seconds of the kernels that could not.
    left_out: dict[str, float]
    corrections: dict[str, float]
