"""What a workload is expected to cost."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Annotated

from torchgate.model.fields import (
    Amount,
    Count,
    Number,
    Origin,
    Positive,
    PositiveAmount,
    PositiveCount,
    SignedAmount,
    doc,
)

BASELINE_VERSION = 1
Key = tuple[str, str]  # target, workload


@dataclass(frozen=True, order=True)
class Build:
    """The machine class and software on which a time or an instruction count holds."""

    machine: str
    python: str
    torch: str

    def covers(self, other: Build) -> bool:
        """Whether `other` is this build. "3.11" covers 3.11.7, and "2.9.0" covers 2.9.0+cu128."""
        return (
            self.machine == other.machine
            and f"{other.python}.".startswith(f"{self.python}.")
            and f"{other.torch}+".startswith(f"{self.torch}+")
        )


@dataclass(frozen=True)
class StoredTiming:
    build: Build
    median: float
    iqr: float = 0.0
    # A share of the median, so that editing the median by hand moves what is judged.
    low: float | None = None
    reference: float | None = None
    # The share of the time that went to waiting for a core.
    waiting: float = 0.0


@dataclass(frozen=True)
class StoredInstructions:
    build: Build
    total: Number
    functions: dict[str, Number] = field(default_factory=dict)


@dataclass(frozen=True)
class StoredSite:
    """A line of code, known by its text and by its ops so that it can move or be renamed."""

    place: str
    op: str
    code: str = ""
    shape: str = ""
    figures: dict[str, Number] = field(default_factory=dict)


@dataclass(frozen=True)
class StoredPhase:
    at: Annotated[str, doc("FILE:FUNCTION")]
    period: Annotated[PositiveAmount, doc("In steps.")]
    cost: Annotated[dict[str, Amount], doc("For one time.")] = field(default_factory=dict)
    code: Annotated[str, doc("A digest of its first line.")] = ""
    found_after: Annotated[
        Count, doc("Steps, or 0 if a condition or an epoch gave its period.")
    ] = 0
    partial: Annotated[bool, doc("Whether it was not counted to its end.")] = False


@dataclass(frozen=True)
class StoredStage:
    start: Annotated[Count, doc("Its first step.")]
    cost: Annotated[dict[str, Amount], doc("For one step.")] = field(default_factory=dict)


@dataclass(frozen=True)
class StoredPhases:
    found: tuple[StoredPhase, ...] = ()
    steps: Annotated[Count, doc("For which the loop ran.")] = 0
    untried: Annotated[Amount, doc("The shortest known period that was not reached, or 0.")] = 0
    unreached: Annotated[Count, doc("How many branches never ran, or at no period.")] = 0
    stages: tuple[StoredStage, ...] = ()
    length: Annotated[Count, doc("The steps of the whole run, if the script says.")] = 0
    unseen: Annotated[Count, doc("The step from which stages were not looked for, or 0.")] = 0


@dataclass(frozen=True)
class InputCost:
    """What the host did for one step on a virtual chip. CPU times are measured, in seconds."""

    host: Annotated[Amount, doc("CPU time of the main thread's native calls.")] = 0
    host_sleep: Amount = 0
    slack: Annotated[Amount, doc("How much of those two the chip's work hides.")] = 0
    loading: Annotated[Amount, doc("CPU time of the slowest loader's workers, together.")] = 0
    loading_sleep: Amount = 0
    workers: Count = 0
    batches: Annotated[Amount, doc("From that loader.")] = 0
    cores: Annotated[Amount, doc("The chip's host_cores.")] = 0
    reference: Annotated[Amount, doc("CPU time of the reference loop.")] = 0
    machine: Annotated[str, doc("The machine class.")] = ""
    lines: Annotated[dict[str, Amount], doc("By a digest of the line. Not judged.")] = field(
        default_factory=dict
    )
    start: Annotated[Amount, doc("Until the steady steps, with a price for each compile.")] = 0
    periodic: Annotated[
        Amount, doc("CPU time in phases and later stages, for an average step.")
    ] = 0
    periodic_sleep: Amount = 0
    periodic_slack: Amount = 0
    periodic_reference: Amount = 0


@dataclass(frozen=True)
class Acceptance:
    """An intended regression from the base. It counts only while the base's file lacks it."""

    metric: str
    ratio: Annotated[Positive, doc("Head over base, for a time or an instruction count.")] = 1.0
    against: Annotated[str, doc("The base that it was measured against.")] = ""


_Counters = Annotated[dict[str, SignedAmount], doc("Totals over the steady steps.")]
_Methods = Annotated[dict[str, PositiveCount], doc("A figure's revision, if it is not 1.")]
_Ops = Annotated[dict[str, Amount], doc("Each op's calls in a step. Not judged.")]


@dataclass(frozen=True)
class Baseline:
    """Its file holds these fields in this order. `formats/layouts.py` has those of another form."""

    workload: str
    target: str
    source: Annotated[str, doc("The file that declares the workload.")] = ""
    origin: Annotated[Origin, doc("What made the measurement.")] = "workload"
    note: Annotated[str, doc("Free text that survives updates.")] = ""
    device: str = ""
    devices: int = 0
    packages: dict[str, str] = field(default_factory=dict)
    steps: Count = 0
    counters: _Counters = field(default_factory=dict)
    fallback_ops: dict[str, Amount] = field(default_factory=dict)
    ranks: dict[int, dict[str, Number]] = field(default_factory=dict)
    cost: Annotated[dict[str, Amount], doc("Estimates for one step.")] = field(default_factory=dict)
    # None if periodic work was not looked for.
    phases: StoredPhases | None = None
    # None if it was not measured.
    input: InputCost | None = None
    methods: _Methods = field(default_factory=dict)
    ops: _Ops = field(default_factory=dict)
    code: dict[str, str] = field(default_factory=dict)
    timeline: dict[str, str] = field(default_factory=dict)
    graphs: tuple[str, ...] = ()
    sites: tuple[StoredSite, ...] = ()
    timing: tuple[StoredTiming, ...] = ()
    instructions: tuple[StoredInstructions, ...] = ()
    accepted: tuple[Acceptance, ...] = ()

    @property
    def key(self) -> Key:
        return self.target, self.workload
