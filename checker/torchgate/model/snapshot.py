"""What a run measured. `formats/schemas/snapshot.json` describes each field."""

from __future__ import annotations

from dataclasses import dataclass, field

from torchgate.model.baseline import Acceptance, Number

SNAPSHOT_VERSION = 1


@dataclass(frozen=True)
class Location:
    file: str
    line: int
    function: str = ""
    source: str = ""
    note: str = ""
    touched: bool = False


@dataclass(frozen=True)
class Environment:
    machine: str = ""
    python: str = ""
    torch: str = ""
    device: str = ""
    devices: int = 0
    packages: dict[str, str] = field(default_factory=dict)
    xla_flags: str = ""


@dataclass(frozen=True)
class MetricSeries:
    """A torch_xla metric: how many samples each step added, and their sum."""

    unit: str
    samples: tuple[int, ...]
    totals: tuple[Number, ...]


@dataclass(frozen=True)
class Window:
    """Figures for consecutive steps. An entry of a series covers `span` steps."""

    steps: int = 0
    span: int = 1
    counts: dict[str, tuple[Number, ...]] = field(default_factory=dict)
    fallback_ops: dict[str, tuple[int, ...]] = field(default_factory=dict)
    counters: dict[str, tuple[int, ...]] = field(default_factory=dict)
    metrics: dict[str, MetricSeries] = field(default_factory=dict)


@dataclass(frozen=True)
class Site:
    """One line of the user's code, with what it and the calls under it cost."""

    at: Location
    op: str
    shape: str
    depth: int
    figures: dict[str, Number]
    related: dict[str, Location] = field(default_factory=dict)


@dataclass(frozen=True)
class Clue:
    """A probe's own explanation of a metric, such as the guard that failed."""

    metric: str
    text: str
    locations: tuple[Location, ...] = ()


@dataclass(frozen=True)
class Round:
    """Seconds per step from one process, and per pass of the reference loop between them."""

    samples: tuple[float, ...]
    reference: tuple[float, ...] = ()


@dataclass(frozen=True)
class Timing:
    median: float
    iqr: float
    rounds: tuple[Round, ...]


@dataclass(frozen=True)
class Pair:
    """Seconds per step from one base process and one head process."""

    base: tuple[float, ...]
    head: tuple[float, ...]


@dataclass(frozen=True)
class Instructions:
    total: Number
    functions: dict[str, Number] = field(default_factory=dict)


@dataclass(frozen=True)
class Failure:
    message: str
    advice: str = ""
    detail: str = ""
    locations: tuple[Location, ...] = ()


@dataclass(frozen=True)
class Base:
    """The same workload on the other side of a comparison."""

    label: str
    # Empty when only the Python differs.
    commit: str = field(default="", kw_only=True)
    result: Result | None = None
    problem: str = ""
    pairs: tuple[Pair, ...] = ()
    interleaved: bool = True
    family: int = 1
    accepted: tuple[Acceptance, ...] = ()


@dataclass(frozen=True)
class Result:
    name: str
    target: str
    at: Location | None = None
    origin: str = "workload"
    rank: int = 0
    ranks: int = 1
    environment: Environment = field(default_factory=Environment)
    warmup: Window = field(default_factory=Window)
    steady: Window = field(default_factory=Window)
    totals: dict[str, Number] = field(default_factory=dict)
    cost: dict[str, Number] = field(default_factory=dict)
    graphs: tuple[str, ...] = ()
    sites: tuple[Site, ...] = ()
    clues: tuple[Clue, ...] = ()
    unavailable: dict[str, str] = field(default_factory=dict)
    timing: Timing | None = None
    instructions: Instructions | None = None
    base: Base | None = None
    error: Failure | None = None

    @property
    def key(self) -> tuple[str, str]:
        return self.target, self.name


@dataclass(frozen=True)
class Selection:
    """Which part of a suite a run set out to measure."""

    paths: tuple[str, ...] = ()
    keywords: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    platform: str = ""
    variant: str = ""
    shard: int = 1
    shards: int = 1
    declared: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class Snapshot:
    version: int
    workloads: tuple[Result, ...]
    commit: str = ""
    base_commit: str = ""
    environment: Environment = field(default_factory=Environment)
    selection: Selection | None = None
