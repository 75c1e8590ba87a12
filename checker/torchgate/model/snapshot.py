"""What a run measured."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Annotated, Literal

from torchgate.model.baseline import Acceptance, InputCost, StoredPhases
from torchgate.model.fields import (
    Amount,
    Count,
    Origin,
    PositiveAmount,
    PositiveCount,
    SignedAmount,
    SignedCount,
    Version,
    doc,
    limits,
)
from torchgate.model.proofs import Proof
from torchgate.model.targets import MAX_TARGET, TARGET_PATTERN
from torchgate.model.timeline import Timeline
from torchgate.model.timings import Instructions, Pair, Timing

SNAPSHOT_VERSION = 1
FailureKind = Literal[
    "",
    "raised",
    "permission-denied",
    "crashed",
    "timed-out",
    "wrong-device",
    "needs-framework",
    "tpu-busy",
    "tpu-stayed-busy",
    "needs-gpu",
    "not-modelled",
    "chip-full",
    "host-full",
    "unprotected",
    "starts-ranks",
    "needs-gpus",
]
MetricUnit = Literal["ns", "bytes", "value"]


@dataclass(frozen=True)
class Location:
    file: Annotated[str, doc("Relative to the project root.")]
    line: Count
    function: str = ""
    source: Annotated[str, doc("The text of the line.")] = ""
    note: Annotated[str, doc("How the line relates to the finding, such as 'called from'.")] = ""
    touched: Annotated[bool, doc("Whether the change under test edited this line.")] = False
    library: Annotated[bool, doc("Whether the file is an installed library's instead.")] = False


@dataclass(frozen=True)
class Environment:
    machine: Annotated[str, doc("The machine class.")] = ""
    python: str = ""
    torch: Annotated[str, doc("torch's build, such as 2.9.0+cu128.")] = ""
    device: Annotated[str, doc("The device's kind.")] = ""
    devices: Count = 0
    packages: Annotated[dict[str, str], doc("Versions of the packages that were imported.")] = (
        field(default_factory=dict)
    )
    xla_flags: str = ""


@dataclass(frozen=True)
class MetricSeries:
    """A torch_xla metric: how many samples each step added, and their sum."""

    unit: MetricUnit
    samples: tuple[Count, ...]
    totals: tuple[SignedAmount, ...]


@dataclass(frozen=True)
class Window:
    """Figures for consecutive steps. An entry of a series covers `span` steps."""

    steps: Count = 0
    span: PositiveCount = 1
    counts: Annotated[dict[str, tuple[Amount, ...]], doc("Such as compiles and host_syncs.")] = (
        field(default_factory=dict)
    )
    fallback_ops: dict[str, tuple[Count, ...]] = field(default_factory=dict)
    counters: Annotated[dict[str, tuple[SignedCount, ...]], doc("Every counter that moved.")] = (
        field(default_factory=dict)
    )
    metrics: Annotated[dict[str, MetricSeries], doc("Every metric that moved.")] = field(
        default_factory=dict
    )


@dataclass(frozen=True)
class LibraryLine:
    """A line of an installed library, with its part of the figures of the user's line above it."""

    at: Location
    figures: dict[str, Amount]


@dataclass(frozen=True)
class Site:
    """One line of the user's code, with what it and the calls under it cost."""

    at: Location
    op: str
    shape: Annotated[str, doc("A digest of the line's ops and shapes.")]
    depth: Annotated[Count, doc("0 where the op was called, more for callers.")]
    figures: dict[str, Amount]
    related: dict[str, Location] = field(default_factory=dict)
    inside: tuple[LibraryLine, ...] = ()
    own: Annotated[
        dict[str, Amount], doc("Without the user's lines under it, if it has both kinds of op.")
    ] = field(default_factory=dict)


@dataclass(frozen=True)
class Clue:
    """A probe's own explanation of a figure, such as the guard that failed."""

    metric: str
    text: str
    locations: tuple[Location, ...] = ()


@dataclass(frozen=True)
class Note:
    """Something about the measurement that the user should know. It never fails a check."""

    rule: str
    message: str
    advice: str = ""
    locations: tuple[Location, ...] = ()


@dataclass(frozen=True)
class Overhead:
    """What moved during so many calls of one fallback op, or of the other host syncs."""

    calls: PositiveCount
    figures: dict[str, Amount]


@dataclass(frozen=True)
class Fit:
    """How much of a virtual chip's memory a workload takes, in bytes."""

    capacity: Amount
    needed: Annotated[Amount, doc("The most in live allocations, the set-up included.")]
    largest: Annotated[tuple[Location, ...], doc("The lines that held most of that.")] = ()


@dataclass(frozen=True)
class Collective:
    """The calls of NCCL that are alike in a step."""

    call: str
    ranks: Annotated[Count, doc("The size of the group.")]
    stream: Annotated[Count, doc("0 is the default stream. Others count up as they are used.")]
    bytes: Annotated[Amount, doc("Of the whole array, in one call.")]
    calls: Amount


@dataclass(frozen=True)
class Phase:
    """Work that a loop does every so many steps, such as an evaluation."""

    at: Annotated[Location, doc("Its first line.")]
    period: Annotated[PositiveAmount, doc("In steps.")]
    cost: Annotated[dict[str, Amount], doc("For one time.")]
    found_after: Annotated[
        Count, doc("Steps, or 0 if a condition or an epoch gave its period.")
    ] = 0
    partial: Annotated[str, doc("Why it was not counted to its end, if it was not.")] = ""
    lines: Annotated[tuple[Location, ...], doc("Those with most of its cost.")] = ()
    condition: Annotated[Location | None, doc("The test that gives its period, if one does.")] = (
        None
    )


@dataclass(frozen=True)
class Stage:
    """The ordinary step from a later point of the run on, until the next stage."""

    start: Annotated[Count, doc("Its first step.")]
    cost: Annotated[dict[str, Amount], doc("For one step.")]
    condition: Annotated[Location | None, doc("The comparison that starts it, if one does.")] = None
    lines: Annotated[tuple[Location, ...], doc("Those whose cost differs most.")] = ()


@dataclass(frozen=True)
class HostTime:
    """The host's own seconds in one run of a phase, or in one later step."""

    cpu: Amount
    sleep: Amount
    lines: tuple[Location, ...]
    share: Annotated[Amount, doc("Of the run's steps, those that have it.")]
    reference: Annotated[Amount, doc("CPU time of the reference loop.")]
    phase: Location | None = None
    start: Annotated[Count, doc("The first of those later steps.")] = 0


@dataclass(frozen=True)
class Phases:
    """What a search for periodic work found, and how far it went."""

    found: tuple[Phase, ...] = ()
    steps: Annotated[Count, doc("For which the loop ran.")] = 0
    untried: Annotated[Amount, doc("The shortest known period that was not reached, or 0.")] = 0
    unreached: Annotated[
        tuple[Location, ...], doc("Branches that never ran, or at no period.")
    ] = ()
    stages: tuple[Stage, ...] = ()
    length: Annotated[Count, doc("The steps of the whole run, if the script says.")] = 0
    unseen: Annotated[Count, doc("The step from which stages were not looked for, or 0.")] = 0
    host: Annotated[tuple[HostTime, ...], doc("Empty once it has been added to the input.")] = ()


@dataclass(frozen=True)
class CpuTime:
    """A part of the host's work that each round repeats, such as a batch's fifth sample."""

    seconds: Amount
    reference: Annotated[Amount, doc("CPU time of the reference loop around it.")]
    share: Annotated[Amount, doc("How many such parts a step has.")] = 1
    in_workers: bool = False


@dataclass(frozen=True)
class Input:
    """The host's own work beside a virtual chip."""

    cost: InputCost
    rounds: Annotated[PositiveCount, doc("How many processes have measured it.")] = 1
    parts: Annotated[dict[str, CpuTime], doc("The least time of each in those.")] = field(
        default_factory=dict
    )
    host_lines: Annotated[tuple[Location, ...], doc("Those that take longest first.")] = ()
    loading_lines: tuple[Location, ...] = ()
    loader: Annotated[Location | None, doc("Where the slowest loader was made.")] = None
    periodic_lines: tuple[Location, ...] = ()


@dataclass(frozen=True)
class Failure:
    message: str
    advice: str = ""
    detail: str = ""
    locations: tuple[Location, ...] = ()
    kind: Annotated[FailureKind, doc("For programs to branch on. Empty for any other.")] = ""
    subject: Annotated[str, doc("The device, package or path that the kind refers to.")] = ""


@dataclass(frozen=True)
class StoredFigures:
    """The figures in the base's own baseline file. They are empty if it has no file."""

    steps: Count = 0
    counters: dict[str, SignedAmount] = field(default_factory=dict)
    fallback_ops: dict[str, Amount] = field(default_factory=dict)
    cost: dict[str, Amount] = field(default_factory=dict)
    phases: StoredPhases | None = None
    input: InputCost | None = None


@dataclass(frozen=True)
class Base:
    """The same workload on the other side of a comparison."""

    label: str
    commit: Annotated[str, doc("Empty when only the Python differs.")] = field(
        default="", kw_only=True
    )
    result: Result | None = None
    problem: Annotated[str, doc("Why the base gave no result.")] = ""
    pairs: tuple[Pair, ...] = ()
    interleaved: Annotated[bool, doc("False when whole processes took turns.")] = True
    family: Annotated[PositiveCount, doc("How many workloads share the risk of a false alarm.")] = 1
    accepted: Annotated[tuple[Acceptance, ...], doc("What the base's baseline had accepted.")] = ()
    stored: StoredFigures | None = None
    borrowed: Annotated[str, doc("What the base used of the change, if anything.")] = ""
    failure: Annotated[Failure | None, doc("The error behind `problem`, if it had one.")] = None


@dataclass(frozen=True)
class Result:
    """One workload. A file that failed to load has an empty target."""

    name: Annotated[str, limits(maxLength=1000)]
    target: Annotated[
        str,
        doc("What really ran, with any variant: cpu, xla-tpu.v6e-8."),
        limits(pattern=f"^({TARGET_PATTERN})?$", maxLength=MAX_TARGET),
    ]
    at: Location | None = None
    origin: Annotated[Origin, doc("What made the measurement.")] = "workload"
    rank: Count = 0
    ranks: Annotated[int, limits(minimum=1, maximum=100_000)] = 1
    environment: Environment = field(default_factory=Environment)
    warmup: Window = field(default_factory=Window)
    steady: Window = field(default_factory=Window)
    totals: Annotated[dict[str, Amount], doc("Figures for the whole run.")] = field(
        default_factory=dict
    )
    cost: Annotated[dict[str, Amount], doc("Estimates for one steady step.")] = field(
        default_factory=dict
    )
    graphs: Annotated[tuple[str, ...], doc("Hashes of the steady steps' graphs.")] = ()
    sites: tuple[Site, ...] = ()
    clues: tuple[Clue, ...] = ()
    unavailable: Annotated[dict[str, str], doc("Probes that gave nothing, and why.")] = field(
        default_factory=dict
    )
    timing: Timing | None = None
    instructions: Instructions | None = None
    base: Base | None = None
    error: Failure | None = None
    unmeasured: Annotated[dict[str, str], doc("Each of their figures, with its probe.")] = field(
        default_factory=dict
    )
    skipped: Annotated[tuple[str, ...], doc("Probes that were left out on request.")] = ()
    methods: Annotated[dict[str, PositiveCount], doc("A figure's revision, if it is not 1.")] = (
        field(default_factory=dict)
    )
    earlier: Annotated[
        dict[str, dict[str, Amount]], doc("In stored snapshots only. Nothing reads it.")
    ] = field(default_factory=dict)
    overheads: dict[str, Overhead] = field(default_factory=dict)
    shapes_only: Annotated[bool, doc("Whether its tensors had no data.")] = False
    ops: Annotated[dict[str, Amount], doc("On an eager device: each op's calls in a step.")] = (
        field(default_factory=dict)
    )
    code: Annotated[dict[str, str], doc("By file: four hex digits for each line of its code.")] = (
        field(default_factory=dict)
    )
    edits: Annotated[tuple[Location, ...], doc("Lines of that code which have changed.")] = ()
    modules: Annotated[
        dict[str, dict[str, Amount]], doc("Each module's figures, without those of its children.")
    ] = field(default_factory=dict)
    memory: Annotated[tuple[Amount, ...], doc("Bytes in use, at even intervals of one step.")] = ()
    loop: Annotated[Location | None, doc("The loop of a script that was measured.")] = None
    notes: tuple[Note, ...] = ()
    fit: Fit | None = None
    collectives: tuple[Collective, ...] = ()
    timeline: Timeline | None = None
    proofs: tuple[Proof, ...] = ()
    phases: Phases | None = None
    ran: Annotated[tuple[str, ...], doc("On a GPU: the steady steps' ops and named kernels.")] = ()
    input: Input | None = None
    fed_at: Annotated[tuple[Location, ...], doc("Where its samples were counted.")] = ()
    slowest_rank: Annotated[Count, doc("Of a simulated job: the rank that the figures are of.")] = 0

    @property
    def key(self) -> tuple[str, str]:
        return self.target, self.name


@dataclass(frozen=True)
class Selection:
    """Which part of a suite a run set out to measure. Recordings and imports have none."""

    paths: Annotated[tuple[str, ...], doc("Empty for the whole suite.")] = ()
    keywords: Annotated[tuple[str, ...], doc("-k")] = ()
    devices: Annotated[tuple[str, ...], doc("--device")] = ()
    platform: Annotated[str, doc("XLA's platform.")] = ""
    variant: str = ""
    shard: PositiveCount = 1
    shards: Annotated[int, limits(minimum=1, maximum=1000)] = 1
    declared: Annotated[
        tuple[tuple[str, str], ...], doc("Target and name of every workload, before any filter.")
    ] = ()


@dataclass(frozen=True)
class EditedLine:
    at: Location
    ran: bool


@dataclass(frozen=True)
class Snapshot:
    version: Version
    workloads: tuple[Result, ...]
    commit: Annotated[str, doc("The commit that was checked out.")] = ""
    base_commit: Annotated[str, doc("The commit that the change was compared with.")] = ""
    environment: Annotated[Environment, doc("All the workloads' environments in one.")] = field(
        default_factory=Environment
    )
    selection: Selection | None = None
    edited: Annotated[
        tuple[EditedLine, ...], doc("With a base: the edited code of the files that were loaded.")
    ] = ()
