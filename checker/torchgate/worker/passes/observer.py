"""Hands the steps' events to a backend's probes, for workloads, `record` and `expect` alike."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from types import FrameType
from typing import Any, TypeVar

from torchgate.analysis.sites import with_sites
from torchgate.model.counts import IMPLIED, Reading, window
from torchgate.model.garbage import collecting_paused
from torchgate.model.messages import Hints, Pass
from torchgate.model.snapshot import Result, Window
from torchgate.trace.entries import Tally
from torchgate.trace.lines import LineCosts, Naming
from torchgate.trace.stacks import Stack
from torchgate.trace.trace import Source
from torchgate.worker.backends import Backend
from torchgate.worker.lines import frames
from torchgate.worker.passes.downsampling import EvenSample
from torchgate.worker.probes.common.recorder import Recorder
from torchgate.worker.probes.events import Event
from torchgate.worker.probes.probe import P, Probe, Step
from torchgate.worker.torch_api.lookup import Missing

T = TypeVar("T")
_OUTSIDE_STEPS = Step(-1, -1)


class Observer:
    """Inside `with`: `start()`, then `begin()` and `end()` around each step, then `finish()`."""

    def __init__(
        self,
        backend: Backend,
        purpose: Pass,
        warmup: int = 0,
        hints: Hints | None = None,
        scratch: str = "",
        max_readings: int = sys.maxsize,
    ) -> None:
        self.backend = backend
        self.device = backend.type
        self.purpose = purpose
        self.warmup = warmup
        self.hints = hints or Hints()
        self.scratch = scratch
        self.lines = LineCosts()
        self.step = _OUTSIDE_STEPS
        self.steps = 0
        self.kinds: list[type[Probe]] = []
        self.running: dict[type[Probe], Probe] = {}
        # For each hook, the probes that have one of their own. Some are called for every op.
        self.hooks: dict[str, list[tuple[type[Probe], Callable[..., None]]]] = {}
        self.cleanups: dict[type[Probe], ExitStack] = {}
        self.failures: dict[type[Probe], str] = {}
        # The probes that still hear of steps, once the steady ones are over.
        self.listening: set[type[Probe]] | None = None
        self.early: EvenSample[Reading] = EvenSample(max_readings)
        self.steady: EvenSample[Reading] = EvenSample(max_readings)

    @property
    def in_users_program(self) -> bool:
        return self.purpose in (Pass.RECORD, Pass.EXPECT)

    @property
    def slows_steps(self) -> bool:
        return any(probe.slows_steps for probe in self.running.values())

    def __enter__(self) -> Observer:
        self.use(self.backend)
        return self

    def __exit__(self, *_: object) -> None:
        self.drop(Probe)

    def use(self, backend: Backend) -> None:
        """Probes that the new backend shares keep what they have seen."""
        self.backend, self.device = backend, backend.type
        wanted = backend.probes(self.purpose, self.hints)
        for kind in set(self.kinds) - set(wanted):
            self.drop(kind)
        for kind in (kind for kind in wanted if kind not in self.kinds):
            if later := [
                each for each in wanted[wanted.index(kind) + 1 :] if issubclass(each, kind.needs)
            ]:
                raise TypeError(
                    f"{kind.__name__} is listed before {later[0].__name__}, which it needs"
                )
            self.kinds.append(kind)
            self.cleanups[kind] = ExitStack()
            if self._cause_of_loss(kind) is None:
                try:
                    self.running[kind] = kind(self, self.cleanups[kind])
                    self.hooks.clear()
                except Exception as error:
                    self._fail(kind, error)

    def drop(self, base: type[Probe]) -> None:
        """Go on as if the backend had not listed these probes."""
        for kind in [kind for kind in reversed(self.kinds) if issubclass(kind, base)]:
            self._drop(kind)

    def _drop(self, kind: type[Probe]) -> None:
        self.kinds.remove(kind)
        self.running.pop(kind, None)
        self.cleanups.pop(kind).close()

    def find(self, kind: type[P]) -> P | None:
        return next((each for each in self.running.values() if isinstance(each, kind)), None)

    def probe(self, kind: type[P]) -> P:
        if (found := self.find(kind)) is None:
            raise LookupError(f"the {kind.name} probe is not running")
        return found

    def attempt(self, probe: Probe, action: Callable[..., T], *arguments: Any) -> T | None:
        if type(probe) in self.running:
            try:
                return action(*arguments)
            except Exception as error:
                self._fail(type(probe), error)
        return None

    def tally(self, stack: Stack, figure: str, amount: int = 1, text: str = "") -> None:
        """A program that keeps no trace tallies only its syncs."""
        if recorder := self.find(Recorder):
            self.attempt(recorder, recorder.add, Tally(stack, figure, amount, text))
        else:
            self.lines.add(stack, figure, amount)
            self.lines.name(stack, text, Naming.SYNC)

    def start(self) -> None:
        self.read()

    def begin(self, caller: FrameType | None = None) -> None:
        extra = self.listening is not None
        steady_index = -1 if extra else self.steps - self.warmup
        self.step = Step(self.step.index + 1 if extra else self.steps, steady_index, caller)
        if steady_index == 0:
            self._each("start_steady")
            self.read()
        self._each("begin", self.step)
        self.step = replace(self.step, caller=None)

    def before_op(self) -> None:
        self.tell("before_op")

    def emit(self, event: Event) -> None:
        self.tell(event.hook, event)

    def returned(self) -> None:
        self._each("returned")

    def before_sync(self) -> None:
        self._each("before_sync")

    def end(self, read: bool = True) -> None:
        self._each("end", self.step)
        if self.listening is None:
            self.steps += 1
            if read:
                self.read()

    @contextmanager
    def extra_steps(self) -> Iterator[None]:
        """Further steps, for the probes that ask for them. No other figure counts them."""
        self._each("end_steady")
        lines, self.lines = self.lines, LineCosts()
        self.listening = set()
        try:
            yield
        finally:
            self.lines, self.listening = lines, None

    def wants_step(self) -> bool:
        probes = list(self.running.items())
        wanting = [kind for kind, probe in probes if self.attempt(probe, probe.wants_step)]
        needed = tuple(need for kind in wanting for need in (kind, *kind.needs))
        self.listening = {kind for kind in self.running if issubclass(kind, (Recorder, *needed))}
        return bool(wanting)

    def read(self) -> None:
        reading = Reading()
        self._each("read", reading)
        (self.steady if self.step.steady else self.early).offer(reading)

    def stop(self) -> None:
        """What runs from now on, such as a test's clean-up, is part of no step."""
        self.step = _OUTSIDE_STEPS

    def finish(self, result: Result) -> Result:
        """Add all that was measured to `result`, and say which declared figures are absent."""
        self.stop()
        steps = self.steps - self.warmup
        # An estimate makes many tuples and no cycle, and each collection would visit all of torch.
        with collecting_paused():
            measured = {
                kind: self.attempt(probe, probe.finish, steps)
                for kind, probe in list(self.running.items())
            }
        counted = self.steady.last.counts.keys() | IMPLIED
        for kind, own in measured.items():
            if own and (absent := kind.figures.keys() - {*own.cost, *own.totals, *counted}):
                self.failures[kind] = f"it gave no {', '.join(sorted(absent))}"
        unmeasured: dict[str, str] = {}
        unavailable: dict[str, str] = {}
        for kind in self.kinds:
            if cause := self._cause_of_loss(kind):
                unavailable[cause.name] = self.failures[cause]
                unmeasured |= dict.fromkeys(kind.figures, cause.name)
            elif own := measured.get(kind):
                result = own.added_to(result, kind.figures)
        if self.in_users_program:
            result = with_sites(result, self.lines, steps, lambda e: Source(frames.locate(e), {}))
        return replace(
            result,
            warmup=self._window(self.early, self.warmup, unmeasured),
            steady=self._window(self.steady, steps, unmeasured),
            unavailable=unavailable,
            unmeasured=unmeasured,
        )

    def so_far(self) -> Result:
        """The counts of the steps that have ended."""
        early, steady = (
            window(each.with_last(), each.last.fallbacks) if each.items else Window()
            for each in (self.early, self.steady)
        )
        return Result("", "", warmup=early, steady=steady)

    def end_steps(self) -> None:
        """Keep only the probes that the search for phases needs."""
        for kind in [each for each in reversed(self.kinds) if not each.serves_phases]:
            self._drop(kind)
        self.tell("end_steps")

    def _window(
        self, series: EvenSample[Reading], steps: int, unmeasured: dict[str, str]
    ) -> Window:
        readings = series.with_last()
        span = steps if len(readings) == 2 else series.stride
        found = window(readings, self.steady.last.fallbacks, steps, max(span, 1))
        return replace(found, counts={k: v for k, v in found.counts.items() if k not in unmeasured})

    def _each(self, hook: str, *arguments: Any) -> None:
        self.tell(hook, *arguments, only=self.listening)

    def tell(self, hook: str, *arguments: Any, only: set[type[Probe]] | None = None) -> None:
        if hook not in self.hooks:
            idle, own = getattr(Probe, hook, None), self.running.items()
            self.hooks[hook] = [
                (kind, getattr(probe, hook))
                for kind, probe in own
                if getattr(kind, hook, None) is not idle
            ]
        for kind, call in self.hooks[hook]:
            try:
                if kind in self.running and (only is None or kind in only):
                    call(*arguments)
            except Exception as error:
                self._fail(kind, error)

    def _fail(self, kind: type[Probe], error: Exception) -> None:
        reason = str(error) if isinstance(error, Missing) else f"{type(error).__name__}: {error}"
        self.failures.setdefault(kind, reason[:300])
        for each in [each for each in self.running if self._cause_of_loss(each)]:
            del self.running[each]

    def _cause_of_loss(self, kind: type[Probe]) -> type[Probe] | None:
        """The probe that failed: this one, or one that it needs."""
        needed = (each for each in self.kinds if issubclass(each, kind.needs))
        causes = filter(None, map(self._cause_of_loss, needed))
        return next(causes, kind if kind in self.failures else None)
