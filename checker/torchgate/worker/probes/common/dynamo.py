"""Dynamo's graph breaks, recompiles and recompile limit, heard at compile time only."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from typing import Any

from torchgate.analysis.base import Measured
from torchgate.model.counts import Reading
from torchgate.model.fields import Number
from torchgate.model.snapshot import Clue
from torchgate.trace.stacks import Stack
from torchgate.worker.lines import frames
from torchgate.worker.probes.probe import Probe
from torchgate.worker.torch_api import names, patches

MAX_CLUES = 20


class DynamoSignals(Probe):
    name = "dynamo"
    figures = {"dynamo_recompiles": 1, "graph_breaks": 1, "recompile_limit_hits": 1}

    def start(self) -> None:
        cleanup = self.cleanup
        self.counters = names.DYNAMO_COUNTERS.get()
        self.measured: Measured | None = None
        self.frames = 0
        self.recompiles = 0
        self.latest: tuple[str, Stack] = ("", ())
        self.guards: dict[Stack, str] = {}
        self.limits: dict[Stack, str] = {}
        self.unsupported: dict[tuple[str, int], tuple[str, Stack]] = {}
        self.reasons = names.GRAPH_BREAKS.get()
        self.earlier_reasons = len(self.reasons)
        patches.RECOMPILE_REASONS.wrap(cleanup, self._recompile)
        patches.RECOMPILE_LIMIT.wrap(cleanup, self._compile)
        # A break inside a loop skips the whole frame and never reaches graph_break_reasons.
        patches.UNSUPPORTED.wrap(cleanup, self._unsupported)

    def read(self, reading: Reading) -> None:
        reading.counts["dynamo_recompiles"] = self.recompiles

    def end_steady(self) -> None:
        self.measured = self._measure()

    def finish(self, steps: int) -> Measured:
        return self.measured or self._measure()

    def _measure(self) -> Measured:
        """A break counts once for each line, however often its function is compiled."""
        # Dynamo takes an error that it recovers from out of its counters again.
        reported = {message for category in self.counters.values() for message in category}
        breaks = {place: each for place, each in self.unsupported.items() if each[0] in reported}
        for reason in self.reasons[self.earlier_reasons :]:
            if reason.user_stack:
                place, stack = _traced(reason.user_stack, ())
                breaks.setdefault(place, (reason.reason, stack))
        clues = [
            *_clues("recompile_limit_hits", [(t, s) for s, t in self.limits.items()]),
            *_clues("dynamo_recompiles", [(t, s) for s, t in self.guards.items()]),
            *_clues("graph_breaks", [(_brief(t), s) for t, s in breaks.values()]),
        ]
        totals: dict[str, Number] = {
            "graph_breaks": len(breaks),
            "recompile_limit_hits": len(self.limits),
        }
        return Measured(totals=totals, clues=tuple(clues))

    def _recompile(self, original: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        reasons = original(*arguments, **keywords)
        if not keywords.get("skip_logging"):
            self.observer.attempt(self, self._note_guard, arguments, reasons)
        return reasons

    def _note_guard(self, arguments: tuple[Any, ...], reasons: list[str]) -> None:
        code = next(each.f_code for each in arguments if hasattr(each, "f_code"))
        failed = re.sub(r"^[\d/_]+: |\s+#.*", "", reasons[0].partition("\n")[0]) if reasons else ""
        own = frames.keep_user([(code.co_filename, code.co_firstlineno, code.co_name)])
        self.latest = (
            f"A guard of {code.co_name} failed: {failed[:200] or 'unknown'}",
            frames.user_stack(sys._getframe()) or own,
        )
        self.recompiles += 1
        if self.observer.step.steady:
            self.guards.setdefault(self.latest[1], self.latest[0])

    def _compile(self, original: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        answer = original(*arguments, **keywords)
        self.frames += self.measured is None
        if self.observer.attempt(self, lambda: answer[0]):
            self.limits.setdefault(self.latest[1], self.latest[0])
        return answer

    def _unsupported(
        self, original: Callable[..., None], error: Any, *arguments: Any, **keywords: Any
    ) -> None:
        original(error, *arguments, **keywords)
        self.observer.attempt(self, self._note_break, error)

    def _note_break(self, error: Any) -> None:
        if error.real_stack:
            place, stack = _traced(error.real_stack, frames.user_stack(sys._getframe()))
            self.unsupported.setdefault(place, (error.msg, stack))


def _traced(summaries: Any, callers: Stack) -> tuple[tuple[str, int], Stack]:
    """A break inside an inlined call is met again in each callee, so its innermost line is it."""
    traced = [(each.filename, each.lineno, each.name) for each in reversed(summaries)]
    named = [
        (file, line, re.sub(r"^torch_dynamo_resume_in_(.*)_at_\d+$", r"\1", name))
        for file, line, name in traced
    ]
    stack = frames.keep_user([*named, *callers])
    return (frames.keep_user(named) or named)[0][:2], stack


def _brief(reason: str) -> str:
    headline = reason.strip().partition("\n")[0]
    return f"Dynamo's reason: {headline[:200]}"


def _clues(metric: str, found: list[tuple[str, Stack]]) -> list[Clue]:
    return [Clue(metric, text, frames.locations(stack, 3)) for text, stack in found[:MAX_CLUES]]
