"""What people set for a project. `formats/layouts.py` describes its file."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from torchgate.model.chips import Chip, KernelCost
from torchgate.model.expectation import Expectation
from torchgate.model.fields import Number, Severity
from torchgate.model.names import matches_glob

POLICY_VERSION = 1
POLICY_FILES = ("torchgate.yml", "torchgate.yaml")
# Absorbs the rounding of figures that were divided by the number of steps.
EPSILON = 1e-9
T = TypeVar("T")


@dataclass(frozen=True)
class Tolerance:
    """An increase passes while it is within the relative or the absolute allowance."""

    relative: float = 0.0
    absolute: float = 0.0

    def allowance(self, baseline: Number) -> float:
        return max(baseline * self.relative, self.absolute)

    def exceeded(self, baseline: Number, current: Number) -> bool:
        return current - baseline > self.allowance(baseline) + EPSILON

    def instead_of(self, default: Tolerance) -> Tolerance:
        """A share keeps the default's amount."""
        return Tolerance(self.relative, default.absolute) if self.relative else self


@dataclass(frozen=True)
class Settings:
    tolerances: dict[str, Tolerance] = field(default_factory=dict)
    severities: dict[str, Severity] = field(default_factory=dict)
    allow_fallbacks: tuple[str, ...] = ()
    expect: tuple[Expectation, ...] = ()

    def tolerance(self, *names: str) -> Tolerance | None:
        return _last_match(self.tolerances, names)

    def severity(self, *names: str) -> Severity | None:
        return _last_match(self.severities, names)

    def mentions(self, *names: str) -> bool:
        return bool(self.tolerance(*names) or self.severity(*names))

    def overlay(self, other: Settings) -> Settings:
        return Settings(
            _append(self.tolerances, other.tolerances),
            _append(self.severities, other.severities),
            self.allow_fallbacks + other.allow_fallbacks,
            self.expect + other.expect,
        )


@dataclass(frozen=True)
class Policy:
    project: Settings = field(default_factory=Settings)
    workloads: dict[str, Settings] = field(default_factory=dict)
    required_targets: tuple[str, ...] = ()
    renames: dict[str, str] = field(default_factory=dict)
    chips: dict[str, Chip] = field(default_factory=dict)
    kernels: tuple[KernelCost, ...] = ()

    def settings(self, workload: str) -> Settings:
        """The project's settings, overlaid in file order by every glob that matches."""
        settings = self.project
        for pattern, own in self.workloads.items():
            if matches_glob(workload, pattern):
                settings = settings.overlay(own)
        return settings


def _append(first: dict[str, T], second: dict[str, T]) -> dict[str, T]:
    return {key: value for key, value in first.items() if key not in second} | second


def _last_match(table: dict[str, T], names: Iterable[str]) -> T | None:
    for pattern in reversed(table):
        if any(matches_glob(name, pattern) for name in names):
            return table[pattern]
    return None
