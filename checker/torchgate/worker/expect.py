"""`torchgate.expect`: assertions on what a block of code costs."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from types import FrameType, TracebackType

import torch

from torchgate.model.baseline import Number
from torchgate.model.counts import FROM_METRICS
from torchgate.model.expectation import Expectation
from torchgate.model.metrics import ADVICE, METRICS
from torchgate.model.names import HOST_READ_OP, matches_glob, spellings
from torchgate.model.snapshot import Result
from torchgate.model.workload import check_count
from torchgate.worker import frames, ranks
from torchgate.worker.device import Device
from torchgate.worker.meter import Meter
from torchgate.worker.probes.ledger import Ledger
from torchgate.worker.probes.lines import Lines
from torchgate.worker.probes.reads import Reads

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
    spared = _several(exceptions)
    patterns = [Expectation(pattern, None, spared) for pattern in _several(changed)]
    patterns += [Expectation(pattern, 0, spared) for pattern in _several(unchanged)]
    for pattern in (*spared, *(each.pattern for each in patterns)):
        re.compile(pattern)
    if not limits and not patterns and fallbacks is None:
        raise TypeError("expect() needs something to expect, such as fallbacks=[] or compiles=0")
    allowed = None if fallbacks is None else _several(fallbacks)
    default = "xla" if "torch_xla" in sys.modules else ranks.device_in_use()
    return Block(Device(device or default), limits, allowed, patterns)


def _several(patterns: Patterns) -> tuple[str, ...]:
    return (patterns,) if isinstance(patterns, str) else tuple(patterns)


class Block:
    """After the block, `counts` holds everything that was counted in it."""

    def __init__(
        self,
        device: Device,
        limits: Mapping[str, int],
        allowed: tuple[str, ...] | None,
        patterns: list[Expectation],
    ) -> None:
        self.device = device
        self.limits = limits
        self.allowed = allowed
        self.patterns = patterns
        self.counts: dict[str, Number] = {}
        self.ledger = Ledger()
        self.reads: Reads | None = None

    def __enter__(self) -> Block:
        caller = sys._getframe(1)
        frames.adopt(caller)
        self.device.settle()
        with ExitStack() as cleanup:
            self.meter = Meter(self.device.type, cleanup)
            self.meter.start_steady()
            self.before = self.meter.read()
            self.meter.guard("lines", self._follow, cleanup, caller)
            self.cleanup = cleanup.pop_all()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        __tracebackhide__ = True
        with self.cleanup:
            if error is not None:
                return
            self.device.settle()
            result = self.meter.fill(
                Result("", ""), [self.before], [self.before, self.meter.read()]
            )
        steady = result.steady
        samples = {name: metric.samples for name, metric in steady.metrics.items()}
        series = samples | steady.counters | steady.counts
        self.counts = {name: sum(values) for name, values in series.items()} | result.totals
        if self.reads:
            self.counts["host_syncs"] = self.reads.totals["host_syncs"]
        if self.device.type != "xla" and self.meter.dynamo:
            self.counts.setdefault("compiles", self.meter.dynamo.frames)
        if problems := [line for problem in self._problems(result) for line in problem]:
            raise AssertionError("\n".join(problems))

    def _follow(self, cleanup: ExitStack, caller: FrameType) -> None:
        shield = torch.compiler.disable
        if counters := self.meter.xla:

            def every_counter() -> list[str]:
                counters.executed_fallbacks()
                return [*counters.api.counter_names(), *counters.banked_counters]

            lines = Lines(counters, self.ledger, FROM_METRICS, every_counter, shield)
            cleanup.callback(lines.stop)
            lines.start(caller)
        elif "host_syncs" in self.limits:
            from torchgate.worker.probes.dispatch import BesideCompile

            self.reads = Reads(self.device.type, self.ledger, cleanup, shield)
            self.reads.active = True
            cleanup.enter_context(BesideCompile(lambda: None, self.reads.on_op, decompose=False))

    def _problems(self, result: Result) -> Iterator[list[str]]:
        if self.patterns and not self.meter.xla:
            yield [f"{self.device.type} has no torch_xla counters to match"]
        for op in result.steady.fallback_ops if self.allowed is not None else ():
            allowed = any(matches_glob(n, p) for n in spellings(op) for p in self.allowed or ())
            # `.item()` is a fallback too, but a limit on host syncs speaks for it.
            if not allowed and not (op == HOST_READ_OP and "host_syncs" in self.limits):
                times = "once" if self.counts[op] == 1 else f"{self.counts[op]} times"
                advice = ADVICE["host-sync"] if op == HOST_READ_OP else "It has no XLA lowering."
                yield [
                    f"{op} fell back to the CPU {times}",
                    *self._where(op),
                    advice,
                ]
        for name, most in self.limits.items():
            metric = METRICS[name]
            if name not in self.counts:
                yield [
                    f"{metric.label} cannot be counted on {self.device.type}",
                    *result.unavailable.values(),
                ]
            elif self.counts[name] > most:
                clues = [
                    f"    {at.file}:{at.line}   {at.source}   ({clue.text})"
                    for clue in result.clues
                    if clue.metric == {"compiles": "dynamo_recompiles"}.get(name, name)
                    for at in clue.locations[:1]
                ]
                figures = ("CachedCompile", "UncachedCompile") if name == "executions" else (name,)
                headline = f"{metric.label}: {self.counts[name]}, but at most {most} expected"
                yield [headline, *clues, *self._where(*figures), ADVICE[metric.rule]]
        for pattern in self.patterns if self.meter.xla else ():
            for breach in pattern.breaches(self.counts):
                yield [breach.message, *self._where(*spellings(breach.counter))]

    def _where(self, *figures: str) -> list[str]:
        sites = [site for site in self.ledger.sites(1) if site.figures.keys() & set(figures)]
        return [
            f"    {site.at.file}:{site.at.line}   {site.at.source}"
            + (f"   ({site.op})" if site.op not in ("sync", *figures) else "")
            for site in sorted(sites, key=lambda site: site.depth)[:5]
        ]
