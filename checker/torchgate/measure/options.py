"""What to measure, and how."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from torchgate.model.chips import Chip, KernelCost
from torchgate.model.workload import Workload

DEFAULT_BUDGET = 60.0
DEFAULT_BLAME_BUDGET = 600.0
# Seconds of samples from one process for a stored timing.
ROUND_SECONDS = 0.25


@dataclass(frozen=True)
class Options:
    root: Path = field(default_factory=Path.cwd)
    paths: tuple[str, ...] = ()
    keywords: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    python: str = sys.executable
    platform: str = ""
    variant: str = ""
    shard: tuple[int, int] = (1, 1)
    timing: bool = True
    trace: bool = True
    timeout: float | None = None
    budget: float = DEFAULT_BUDGET
    base: str = ""
    against: str = ""
    against_python: str = ""
    base_setup: str = ""
    setup_timeout: float | None = None
    blame: bool = False
    blame_budget: float = DEFAULT_BLAME_BUDGET
    pairing: str = "auto"
    # 0 is as many as the machine allows.
    jobs: int = 0
    # The chip for every workload of its device, and the policy's own chips.
    virtual: str = ""
    chips: Mapping[str, Chip] = field(default_factory=dict)
    kernels: tuple[KernelCost, ...] = ()
    whole_timeline: bool = False
    # Measured instead of the workloads that files declare.
    script: Workload | None = None
