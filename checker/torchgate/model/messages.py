"""What the checker asks of a worker. Each request names the type of its reply."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar, get_args

from torchgate.model.fields import Number
from torchgate.model.snapshot import Fit, Note, Phases, Result, Round
from torchgate.model.workload import Workload

Reply = TypeVar("Reply")
# Each edited statement's file, its first line and the line after its last.
WatchedLines = tuple[tuple[str, int, int], ...]
# Environment variables. None unsets one.
Variables = tuple[tuple[str, str | None], ...]
# In the scratch folder. Workers add a line of JSON for each of those statements that runs.
EXECUTED_FILE = "executed-lines"


class Request(Generic[Reply]):
    @classmethod
    def reply_type(cls) -> Any:
        return get_args(cls.__orig_bases__[0])[0]  # type: ignore[attr-defined]


@dataclass(frozen=True)
class Hints:
    """What the counting pass found, and so what is worth following when tracing."""

    compiled: bool = False
    # The counts and fallback ops that moved.
    moved: tuple[str, ...] = ()
    compiling_steps: tuple[int, ...] = ()
    shapes_only: bool = False
    # The number of the first step whose ops are followed, or -1 to follow the set-up too.
    first_traced: int = -1
    # Whether the steady steps all did the same, so that one stands for all.
    steps_are_alike: bool = False
    # How many steady steps the traced one then stands for, in the lines' counts.
    repeats: int = 1
    # Whether the process that counted can trace its next step, which saves a second set-up.
    can_trace_at_once: bool = False
    # Whether it ran out of a virtual chip's memory and went on, as to find its batch size.
    meets_memory_limit: bool = False


@dataclass(frozen=True)
class Loaded:
    workloads: tuple[Workload, ...]
    forkable: bool


@dataclass(frozen=True)
class Counted:
    result: Result
    hints: Hints
    # The figures that each tracing pass would add.
    traceable: tuple[tuple[str, ...], ...]
    # The file in which the costs by line are handed on to the next pass.
    lines: str
    # The user's modules that it imported.
    modules: tuple[str, ...]
    # Slow imports of torch's that it made, which one process can do ahead for all that time it.
    ahead: tuple[str, ...]
    # The file of each imported module that is not in the checkout.
    installed: dict[str, str]
    # Whether any of the user's modules has a condition such as `step % 50 == 0`.
    tests_remainders: bool = False


@dataclass(frozen=True)
class Traced:
    result: Result
    lines: str


@dataclass(frozen=True)
class Searched:
    phases: Phases
    # The steps, counted from 0, in which a phase falls when the loop is left alone.
    busy_steps: tuple[int, ...]
    # Of the phase that holds the most on a virtual GPU.
    fit: Fit | None


@dataclass(frozen=True)
class Dumped:
    """Callgrind's dumps are named after `pid`. The last two differ by `loops` steps."""

    loops: int
    pid: int


@dataclass(frozen=True)
class Fork(Request[int]):
    """Comes with the child's socket and output. The reply is its process id."""


@dataclass(frozen=True)
class Reap(Request[int]):
    """End a child and all that it started. The reply is its exit code."""

    pid: int


@dataclass(frozen=True)
class Enter(Request[None]):
    """`root` is the project, `top` its repository, and `other` a repository to stay out of."""

    root: str
    top: str
    other: str
    src_first: bool
    scratch: str
    # The repository of which `top` is a private copy, if it is one.
    original: str = ""
    watched: WatchedLines = ()
    variables: Variables = ()
    # In a sandbox: the file for the stacks of refused calls.
    stacks: str = ""
    # The private copy of the temporary folder, if it is at another path.
    temporary: str = ""
    # The file and first line of each statement whose errors are caught, since it uploads.
    skipped: tuple[tuple[str, int], ...] = ()


@dataclass(frozen=True)
class Mount:
    path: str
    kind: Literal["private", "read-only", "writable"]


@dataclass(frozen=True)
class MountOverlays(Request[tuple[Mount, ...]]):
    """Enter a mount namespace in which all is read-only but these. The reply is what was mounted.

    The changes to mount N go to `folder`/N/upper. It fails unless `required`, the project
    first, could be private.
    """

    folder: str
    mounts: tuple[Mount, ...]
    required: tuple[str, ...]


@dataclass(frozen=True)
class RestrictWrites(Request[bool]):
    """Have Landlock refuse writes outside these paths. The reply is whether the kernel can."""

    writable: tuple[str, ...]


@dataclass(frozen=True)
class HoldCalls(Request[bool]):
    """Have seccomp hold each call that may change a file or reach a peer, for the checker to see.

    It comes with a socket on which to return the listener. The reply is whether the kernel can.
    """

    reads_too: bool


@dataclass(frozen=True)
class Restart(Request[None]):
    """Become this Python, in the same view of the files. The new program replies."""

    command: tuple[str, ...]


@dataclass(frozen=True)
class Preload(Request[bool]):
    """Import what `device` needs for all later forks. The reply is whether `top` holds any."""

    device: str
    top: str
    probes: bool
    variables: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class PreloadLibraries(Request[bool]):
    """Run import statements for all later forks. The reply is whether forking is still safe."""

    statements: tuple[str, ...]
    variables: Variables


@dataclass(frozen=True)
class Exit(Request[None]):
    """Let go of the device as an ordinary program does at its end. There is no reply."""


@dataclass(frozen=True)
class Load(Request[Loaded]):
    file: str


@dataclass(frozen=True)
class OpenDevice(Request[str]):
    """The reply is the platform."""

    device: str


@dataclass(frozen=True)
class Count(Request[Counted]):
    """For a script, a `LookAhead` must follow the reply."""

    workload: Workload
    target: str
    scratch: str
    # Whether it will be traced too.
    traced: bool = False


@dataclass(frozen=True)
class LookAhead(Request[tuple[Note, ...]]):
    """Let a script that has been counted run on for so long, to see if another loop follows."""

    seconds: float


@dataclass(frozen=True)
class Trace(Request[Traced]):
    """`number` counts the tracing passes. Each has a process of its own."""

    workload: Workload
    hints: Hints
    scratch: str
    number: int
    lines: str


@dataclass(frozen=True)
class SearchPhases(Request[Searched]):
    """`step` holds the costs of an ordinary step, which say how many more are affordable."""

    workload: Workload
    step: dict[str, Number]


@dataclass(frozen=True)
class Sample(Request[Round]):
    """Sample for `seconds`, or a slow step until there are enough samples or `budget` is spent."""

    workload: Workload
    # Processes with the same one run the same code, and so may share what they compile.
    code: str
    seconds: float
    budget: float


@dataclass(frozen=True)
class Interleave(Request[int]):
    """Set up, reply with the steps that fill a block, and then take `Block`s until `Stop`."""

    workload: Workload
    code: str


@dataclass(frozen=True)
class Block(Request[float]):
    loops: int


@dataclass(frozen=True)
class Stop(Request[None]):
    pass


@dataclass(frozen=True)
class CountInstructions(Request[Dumped]):
    workload: Workload


@dataclass(frozen=True)
class Shell(Request[int]):
    """Run a command with its output in the file `log`. The reply is its exit code."""

    command: str
    log: str
