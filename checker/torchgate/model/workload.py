"""A workload as it was declared."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from torchgate.model.chips import MAX_GPUS_IN_A_HOST, Chip, device_of_chip
from torchgate.model.peers import Peer
from torchgate.model.targets import TPU_DEVICES

MAX_NAME = 200
MAX_RANKS = 100_000
DEFAULT_FOLDER = "workloads"
DEFAULT_TIMEOUT = 600.0
DEFAULT_PHASE_BUDGET = 60.0
# A pass that follows counting, and the search for phases, each get so many times the timeout.
TRACE_SLOWDOWN = 4
# In an XLA script's `methods`: the revision of how it is launched, on which every figure depends.
LAUNCH, LAUNCH_REVISION = "replicas", 2
# In the `methods` of a job with several ranks: the revision of which of them are measured.
RANKS, RANKS_REVISION = "ranks", 2
_FUNCTION = r"[\w.-]+:[\w.]+"


def check_name(name: object) -> None:
    if not isinstance(name, str) or not name.strip() or not name.isprintable():
        raise ValueError(f"a workload's name must be printable text on one line, not {name!r}")
    if len(name) > MAX_NAME:
        raise ValueError(f"a workload's name may have at most {MAX_NAME} characters: {name!r}")


def check_count(option: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise ValueError(f"{option} must be a whole number of at least {least}, not {value!r}")


@dataclass(frozen=True)
class Workload:
    name: str
    file: str
    line: int
    device: str = "cpu"
    warmup: int = 2
    steps: int = 8
    timeout: float = DEFAULT_TIMEOUT
    timing: bool = True
    instructions: bool = False
    env: dict[str, str] = field(default_factory=dict)
    # The pytest node whose fixture call supplies the step, with pytest's own arguments.
    pytest: tuple[str, ...] = ()
    # The size of its process group, and which rank this start is.
    ranks: int | None = None
    rank: int = 0
    # The lists of objects that the first rank sent, for this one to receive.
    received: tuple[str, ...] = ()
    # The file and line of each statement that this start jumps over, to reach a later loop.
    skipped: tuple[tuple[str, int], ...] = ()
    # How many of those share its host, or how many GPUs that has, if its launch line says.
    local_ranks: int | None = None
    shapes_only: bool = False
    # The script and its arguments, if the workload is one.
    script: tuple[str, ...] = ()
    # The function whose calls end a script's steps, if its optimizer's steps do not.
    step: str = ""
    # In the sandbox: the paths that it may really change, and the peers that it may reach.
    writes: tuple[str, ...] = ()
    network: tuple[str, ...] = ()
    # Which of a script's training loops to measure, counted from 1.
    loop: int | None = None
    # The virtual chip as it was named, and as the checker then found it.
    virtual: str | None = None
    chip: Chip | None = None
    # Whether the chip gives whatever is asked for, to learn how much a job that does not fit needs.
    unlimited_memory: bool = False
    # Whether its timeline keeps each kernel apart, however short.
    whole_timeline: bool = False
    # About how many seconds one phase may take to count. With 0, none is looked for.
    phase_budget: float = DEFAULT_PHASE_BUDGET
    # In a step, over all ranks. Or the function that counts those of a batch.
    samples: int | str | None = None
    # The fixes to apply in its process, and how many workers one of them gives a loader.
    fixes: tuple[str, ...] = ()
    workers: int = 0

    def __post_init__(self) -> None:
        check_name(self.name)
        check_count("warmup", self.warmup, 0)
        check_count("steps", self.steps, 1)
        if not isinstance(self.device, str) or not re.fullmatch(r"[a-z][a-z0-9_]*", self.device):
            raise ValueError(
                f'device must be a type such as "cpu", "xla" or "cuda", not {self.device!r}'
            )
        if not isinstance(self.timeout, int | float) or not 0 < self.timeout < math.inf:
            raise ValueError(f"timeout must be a positive number of seconds, not {self.timeout!r}")
        if not isinstance(self.phase_budget, int | float) or not 0 <= self.phase_budget < math.inf:
            raise ValueError(f"phase_budget must be a number of seconds, not {self.phase_budget!r}")
        if self.virtual is not None:
            self._check_virtual()
        if self.instructions and self.device not in ("cpu", "xla"):
            raise ValueError('instructions=True needs device="cpu" or device="xla"')
        if self.ranks is not None:
            check_count("ranks", self.ranks, 1)
            if self.ranks > MAX_RANKS:
                raise ValueError(f"ranks may be at most {MAX_RANKS:,}, not {self.ranks:,}")
        if self.shapes_only and self.device in TPU_DEVICES:
            raise ValueError("shapes_only needs an eager device, such as cpu")
        if self.ranks and self.device == "tpu":
            raise ValueError('ranks needs device="xla" or an eager device, such as cpu')
        if self.shapes_only and self.instructions:
            raise ValueError("instructions cannot be counted with shapes_only=True")
        if isinstance(self.samples, str):
            if not re.fullmatch(_FUNCTION, self.samples):
                raise ValueError(
                    f'samples must be a number or "package.module:function", not {self.samples!r}'
                )
        elif self.samples is not None:
            check_count("samples", self.samples, 1)
        if self.step and not re.fullmatch(_FUNCTION, str(self.step)):
            raise ValueError(
                f'step must have the form "package.module:function", not {self.step!r}'
            )
        if self.loop is not None:
            check_count("loop", self.loop, 1)
        if not all(path and "\0" not in path for path in self.writes):
            raise ValueError(f"writes must list paths, not {list(self.writes)!r}")
        for peer in self.network:
            Peer.parse(peer)
        if self.script and not self.warmup:
            raise ValueError("a script needs a warmup of at least 1, which holds its set-up")

    def _check_virtual(self) -> None:
        if not isinstance(self.virtual, str):
            raise ValueError(f'virtual must name a chip such as "h100", not {self.virtual!r}')
        if self.device != (device := device_of_chip(self.virtual)):
            kind = "TPU" if device == "xla" else "GPU"
            raise ValueError(f"a virtual {kind} is the device {device}, not {self.device}")
        if self.instructions:
            raise ValueError("instructions cannot be counted on a virtual chip")
        if self.chip and self.chip.tpu and self.ranks not in (None, self.chip.tpu.chips):
            raise ValueError(
                f"{self.virtual} has a rank for each chip, so ranks must be {self.chip.tpu.chips}"
            )
        if self.shapes_only:
            raise ValueError("leave out shapes_only, since a virtual chip holds no large tensor")

    @property
    def label(self) -> str:
        """Tells it from the suite's other workloads."""
        return " ".join((f"{self.device} {self.virtual} {self.name}", *self.fixes))

    @property
    def is_sandboxed(self) -> bool:
        return bool(self.script or self.virtual)

    @property
    def local_devices(self) -> int:
        """How many devices its host has."""
        most = MAX_GPUS_IN_A_HOST if self.chip else MAX_RANKS if self.device == "cpu" else 1
        return self.local_ranks or min(self.ranks or 1, most)

    @property
    def watched_warmup(self) -> int:
        """A script's first step cannot be told from its set-up."""
        return self.warmup - bool(self.script)

    def closest(self, declared: Iterable[Workload]) -> Workload | None:
        """The one with this name and device. Several may differ in their virtual chips."""
        alike = (w for w in declared if (w.name, w.device) == (self.name, self.device))
        return min(
            alike, key=lambda w: (w.virtual != self.virtual, w.line != self.line), default=None
        )
