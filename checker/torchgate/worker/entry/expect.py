"""`torchgate.expect`: assertions on what a block of code costs."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from types import TracebackType

from torchgate.model.counts import FALLBACK_OPS
from torchgate.model.expectation import Expectation, several
from torchgate.model.fields import Number
from torchgate.model.messages import Hints, Pass
from torchgate.model.names import HOST_READ_OP, matches_glob, spellings
from torchgate.model.snapshot import Result
from torchgate.model.summary import raw_counters
from torchgate.model.workload import check_count
from torchgate.rules import FIGURES, RULE_OF
from torchgate.worker import backends
from torchgate.worker.lines import frames
from torchgate.worker.passes.observer import Observer
from torchgate.worker.probes.common.dynamo import DynamoSignals
from torchgate.worker.probes.xla.xla_counters import LAUNCHES, XlaCounters

Patterns = str | Iterable[str]


def expect(
    *,
    fallbacks: Patterns | None = None,
    compiles: int | None = None,
    executions: int | None = None,
    host_syncs: int | None = None,
    transfers_to_device: int | None = None,
    graph_breaks: int | None = None,
    changed: Patterns = (),
    unchanged: Patterns = (),
    exceptions: Patterns = (),
    device: str | None = None,
) -> Block:
    """Raise AssertionError if the `with` block does more than this.

    `fallbacks` lists the only ops that may fall back, and each number is a most. `changed`,
    `unchanged` and `exceptions` are regular expressions over torch_xla's counters. On XLA the
    block is synced on entry and on exit.
    """
    given = {
        "compiles": compiles,
        "executions": executions,
        "host_syncs": host_syncs,
        "transfers_to_device": transfers_to_device,
        "graph_breaks": graph_breaks,
    }
    limits = {name: most for name, most in given.items() if most is not None}
    for name, most in limits.items():
        check_count(name, most, 0)
    spared = several(exceptions)
    patterns = [Expectation(pattern, None, spared) for pattern in several(changed)]
    patterns += [Expectation(pattern, 0, spared) for pattern in several(unchanged)]
    for pattern in (*spared, *(each.pattern for each in patterns)):
        re.compile(pattern)
    if not limits and not patterns and fallbacks is None:
        raise TypeError("expect() needs something to expect, such as fallbacks=[] or compiles=0")
    allowed = None if fallbacks is None else several(fallbacks)
    backend = backends.backend_for(device) if device else backends.in_use(or_imported=True)
    return Block(backend, limits, allowed, patterns)


class Block:
    """After the block, `counts` holds everything that was counted in it."""

    def __init__(
        self,
        backend: backends.Backend,
        limits: Mapping[str, int],
        allowed: tuple[str, ...] | None,
        patterns: list[Expectation],
    ) -> None:
        self.backend = backend
        self.limits = limits
        self.allowed = allowed
        self.patterns = patterns
        self.counts: dict[str, Number] = {}

    def __enter__(self) -> Block:
        caller = sys._getframe(1)
        frames.adopt(caller)
        self.backend.settle()
        self.observer = Observer(self.backend, Pass.EXPECT, hints=Hints(moved=tuple(self.limits)))
        self.observer.__enter__().start()
        self.observer.begin(caller)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        __tracebackhide__ = True
        try:
            if error is not None:
                return
            self.backend.settle()
            self.observer.end()
            result = self.observer.finish(Result("", ""))
            self.counts = raw_counters(result) | result.totals
            if (
                dynamo := self.observer.find(DynamoSignals)
            ) and "compiles" not in result.unmeasured:
                self.counts.setdefault("compiles", dynamo.frames)
            problems = [line for problem in self._problems(result) for line in problem]
        finally:
            self.observer.__exit__()
        if problems:
            raise AssertionError("\n".join(problems))

    def _problems(self, result: Result) -> Iterator[list[str]]:
        has_counters = self.observer.find(XlaCounters) is not None
        if self.allowed is not None and FALLBACK_OPS in result.unmeasured:
            yield ["fallbacks could not be counted", *result.unavailable.values()]
        if self.patterns and not has_counters:
            yield [f"{self.backend.type} has no torch_xla counters to match"]
        for op in result.steady.fallback_ops if self.allowed is not None else ():
            allowed = any(matches_glob(n, p) for n in spellings(op) for p in self.allowed or ())
            # `.item()` is a fallback too, but a limit on host syncs speaks for it.
            if not allowed and not (op == HOST_READ_OP and "host_syncs" in self.limits):
                times = "once" if self.counts[op] == 1 else f"{self.counts[op]} times"
                advice = (
                    RULE_OF["host_syncs"].advice
                    if op == HOST_READ_OP
                    else "It has no XLA lowering."
                )
                yield [
                    f"{op} fell back to the CPU {times}",
                    *_where(result, op),
                    advice,
                ]
        for name, most in self.limits.items():
            metric = FIGURES[name]
            if name not in self.counts:
                yield [
                    f"{metric.label} cannot be counted on {self.backend.type}",
                    *result.unavailable.values(),
                ]
            elif self.counts[name] > most:
                clues = [
                    f"    {at.file}:{at.line}   {at.source}   ({clue.text})"
                    for clue in result.clues
                    if clue.metric == {"compiles": "dynamo_recompiles"}.get(name, name)
                    for at in clue.locations[:1]
                ]
                figures = LAUNCHES if name == "executions" else (name,)
                headline = f"{metric.label}: {self.counts[name]}, but at most {most} expected"
                yield [headline, *clues, *_where(result, *figures), RULE_OF[name].advice]
        for pattern in self.patterns if has_counters else ():
            for breach in pattern.breaches(self.counts):
                yield [breach.message, *_where(result, *spellings(breach.counter))]


def _where(result: Result, *figures: str) -> list[str]:
    sites = [site for site in result.sites if site.figures.keys() & set(figures)]
    return [
        f"    {site.at.file}:{site.at.line}   {site.at.source}"
        + (f"   ({site.op})" if site.op not in ("sync", *figures) else "")
        for site in sorted(sites, key=lambda site: site.depth)[:5]
    ]
