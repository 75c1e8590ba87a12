"""What the checker asks of a worker. Each request names the type of its reply."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Generic, Literal, TypeVar, get_args

from torchgate.model.fields import Number
from torchgate.model.snapshot import Location, Result
from torchgate.model.timings import Round
from torchgate.model.workload import Workload

Reply = TypeVar("Reply")
# Each edited statement's file, its first line and the line after its last.
WatchedLines = tuple[tuple[str, int, int], ...]
# Environment variables. None unsets one.
Variables = tuple[tuple[str, str | None], ...]
# In the scratch folder. Workers add a line of JSON for each of those statements that runs.
EXECUTED_FILE = "executed-lines"
TRACE_FILE = "trace"


class Request(Generic[Reply]):
    @classmethod
    def reply_type(cls) -> Any:
        return get_args(cls.__orig_bases__[0])[0]  # type: ignore[attr-defined]


class Pass(str, Enum):
    """Why the steps are being watched."""

    # Only reads what torch counts anyway.
    COUNT = "count"
    # Follows the graphs of an XLA step that uses torch.compile.
    GRAPHS = "graphs"
    # Follows every op, and counts too unless that has been done.
    TRACE = "trace"
    RECORD = "record"
    EXPECT = "expect"


@dataclass(frozen=True)
class Hints:
    """What a pass that only counted has found. XLA and TorchTPU need such a pass."""

    counted: bool = False
    # Whether to turn torch.compile off, since the device's own compiler would hide the ops.
    compiled: bool = False
    # The counts and fallback ops that moved.
    moved: tuple[str, ...] = ()
    compiling_steps: tuple[int, ...] = ()
    shapes_only: bool = False
    # How many equal steady steps one traced step stands for, in the lines' counts.
    repeats: int = 1
    python_calls: Number = 0
    # The workload's function that counts a batch's samples.
    samples: str = ""
    # The reference loop's least CPU time in the earlier rounds of the input.
    reference: float = 0


@dataclass(frozen=True)
class Loaded:
    workloads: tuple[Workload, ...]
    forkable: bool


@dataclass(frozen=True)
class Recording:
    """What a pass has found apart from its trace. It is also sent after each step, as progress."""

    result: Result
    # Whether the watched steps are over. The search for phases may still be to come.
    is_counted: bool = False
    hints: Hints = Hints()
    # The passes that should follow, each with the figures that its probes would add.
    to_follow: tuple[tuple[Pass, tuple[str, ...]], ...] = ()
    # The user's modules that it imported.
    modules: tuple[str, ...] = ()
    # Slow imports of torch's that it made, which one process can do ahead for all that time it.
    ahead: tuple[str, ...] = ()
    # The file of each imported module that is not in the checkout.
    installed: dict[str, str] = field(default_factory=dict)
    # Whether it is a script, or tests a condition such as `step % 50 == 0`.
    may_have_phases: bool = False
    # The steps, counted from 0, in which a phase falls when the loop is left alone.
    busy_steps: tuple[int, ...] = ()
    # The ranks that may do other work than this one.
    other_ranks: tuple[int, ...] = ()
    # What it sent them with `send_object_list`. Only a worker unpickles it.
    sent: tuple[str, ...] = ()
    # The statement that runs its loop, if another loop follows.
    to_skip: tuple[str, int] | None = None
    # By each fix that took effect: the user's lines at which it did.
    fixed: dict[str, tuple[Location, ...]] = field(default_factory=dict)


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
    # What an earlier start has shown of a workload's `ranks` and `local_ranks`.
    ranks: tuple[int | None, int] | None = None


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
    # Each path that has a stub, with the made-up file or folder that takes its place.
    stubs: tuple[tuple[str, str], ...] = ()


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
class Record(Request[Recording]):
    """Start the workload and watch its steps. The trace goes to `TRACE_FILE` in `folder`."""

    workload: Workload
    target: str
    folder: str
    purpose: Pass
    hints: Hints = Hints()
    # "if-clean" leaves the phases out if the loop ends or raises before the search is done.
    search: Literal["no", "if-clean", "always"] = "no"
    # For so many seconds a script may then run on, to see if another loop follows.
    look_ahead: float = 0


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
class StubMade:
    text: str
    # The files of its folder that it only names, and so that a run needs as they are.
    real: tuple[str, ...] = ()
    problem: str = ""


@dataclass(frozen=True)
class MakeStub(Request[StubMade]):
    path: str
    # The words of the project's own files, which a stub may hold too.
    known: tuple[str, ...]
    # The folder's files that git has.
    tracked: tuple[str, ...]


@dataclass(frozen=True)
class ExpandStub(Request[str]):
    """The reply says what went wrong, if anything did."""

    stub: str
    target: str


@dataclass(frozen=True)
class Shell(Request[int]):
    """Run a command with its output in the file `log`. The reply is its exit code."""

    command: str
    log: str
