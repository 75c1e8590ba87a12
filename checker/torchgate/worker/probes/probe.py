"""What a probe is. The observer knows the probes through this class only."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from types import FrameType
from typing import Any, ClassVar, Protocol, TypeVar

from torchgate.analysis.base import Measured
from torchgate.model.counts import Reading
from torchgate.model.messages import Hints, Pass
from torchgate.trace.lines import LineCosts
from torchgate.trace.stacks import Stack
from torchgate.worker.probes.events import Event

P = TypeVar("P", bound="Probe")
T = TypeVar("T")


@dataclass(frozen=True)
class Step:
    index: int
    # Counts from 0 in the steady steps, and is negative in the warm-up.
    steady_index: int
    # The user's frame, where a step begins in the middle of it.
    caller: FrameType | None = None

    @property
    def steady(self) -> bool:
        return self.steady_index >= 0


class ObserverView(Protocol):
    """What a probe may ask of its observer."""

    device: str
    hints: Hints
    scratch: str
    lines: LineCosts
    step: Step
    warmup: int

    purpose: Pass

    @property
    def in_users_program(self) -> bool:
        """Whether it serves `record` or `expect`, and so keeps no trace."""

    def tally(self, stack: Stack, figure: str, amount: int = 1, text: str = "") -> None: ...

    def find(self, kind: type[P]) -> P | None: ...

    def probe(self, kind: type[P]) -> P: ...

    def attempt(self, probe: Probe, action: Callable[..., T], *arguments: Any) -> T | None: ...

    def before_op(self) -> None: ...

    def emit(self, event: Event) -> None: ...


class Probe:
    """Any method may raise, as when a private torch API is gone. Only this probe then stops."""

    name: ClassVar[str]
    # Each figure that it gives, with its method's revision. Raise that whenever unchanged code
    # can get another value.
    figures: ClassVar[Mapping[str, int]] = {}
    # The probes whose events or state it reads. It runs after them, and stops if one fails.
    needs: ClassVar[tuple[type[Probe], ...]] = ()
    # Whether it is slowing the steps down now, so that their times mean nothing.
    slows_steps = False
    # Whether the search for phases needs it, after the watched steps are over.
    serves_phases: ClassVar[bool] = False

    def __init__(self, observer: ObserverView, cleanup: ExitStack) -> None:
        self.observer = observer
        self.cleanup = cleanup
        self.start()

    def start(self) -> None:
        """Before the workload's set-up."""

    def start_steady(self) -> None:
        """Between the warm-up's last reading and the steady steps' first."""

    def begin(self, step: Step) -> None:
        pass

    def before_op(self) -> None:
        """An op is about to run. Its event comes when it has."""

    def returned(self) -> None:
        """The user's part of the step is over."""

    def before_sync(self) -> None:
        """Garbage is collected, and the step's result is still alive."""

    def end(self, step: Step) -> None:
        pass

    def end_steady(self) -> None:
        """The steady steps are over. Any that follow must not change its figures."""

    def wants_step(self) -> bool:
        """After the steady steps: whether it needs to see one more."""
        return False

    def read(self, reading: Reading) -> None:
        """Add its running totals. They become one series for each figure."""

    def hint(self, hints: Hints) -> Hints:
        """After counting: add what the tracing passes should know."""
        return hints

    def end_steps(self) -> None:
        """Its figures have been taken. From now on only phases matter."""

    def begin_phase(self) -> None:
        pass

    def end_phase(self, cost: Counter[str]) -> None:
        """Add those of the phase's figures that the trace cannot give."""

    def finish(self, steps: int) -> Measured:
        return Measured()
