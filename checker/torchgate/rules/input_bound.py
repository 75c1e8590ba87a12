"""The chip waits longer for its input, or for other work on the host."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from torchgate.estimate import waiting
from torchgate.model.baseline import Baseline, InputCost
from torchgate.model.report import Excuse, Finding
from torchgate.model.sizes import (
    IN_PHASES,
    INPUT_TIME,
    LEAST_INPUT,
    LEAST_START,
    PERIODIC_INPUT,
    SAMPLES,
)
from torchgate.model.snapshot import Location, Result
from torchgate.model.summary import line_digest
from torchgate.model.units import Unit, amount, duration, plural, rate, share
from torchgate.rules import builds, input_times, times
from torchgate.rules.input_times import Outcome, Side
from torchgate.rules.rule import Case, Judgement, ResultRule


class InputBound(ResultRule):
    id = input_times.RULE
    advice = "Do less there, or move that work to the chip or into a loader's workers."

    def settings(self) -> dict[str, Unit]:
        return {self.id: "seconds"}

    def judge(self, case: Case) -> Iterator[Judgement]:
        result, severity = case.result, case.settings.severity(self.id) or "fail"
        paired = input_times.paired(result, case.settings)
        stored = input_times.stored(result, case.baseline, case.settings)
        outcome = paired or stored
        if outcome is None or outcome.state == "same" or severity == "ignore":
            return
        found = self._finding(result, outcome)
        excuse: Excuse = "policy" if severity == "note" else ""
        if paired and _is_accepted(case, paired, stored):
            excuse = "accepted"
        if excuse and outcome.state != "faster":
            found = replace(found, status="note", excuse=excuse)
        yield Judgement(found)

    def update(self, case: Case, new: Baseline, always: bool) -> Baseline:
        result, side = case.result, input_times.side_of(case.result)
        if side is None:
            return new
        paired = input_times.paired(result, case.settings)
        if paired and paired.state == "slower":
            new = builds.accept(new, result, self.id, paired.new.total / paired.old.total)
        old, now = new.input, _to_store(side.cost)
        outcome = input_times.stored(result, new, case.settings)
        if old and outcome and outcome.state == "same" and not always:
            # Creeping work is stored before the chip has to wait for it.
            needs = sorted(max(waiting.input_time(each), LEAST_INPUT) for each in (old, now))
            starts = sorted(max(each.start, LEAST_START) for each in (old, now))
            is_short = needs[1] < 2 * LEAST_INPUT
            is_alike = (old.workers, old.cores) == (now.workers, now.cores) or is_short
            if is_alike and max(needs[1] / needs[0], starts[1] / starts[0]) < Start.GROWTH:
                return replace(new, input=replace(old, slack=now.slack) if now.slack else old)
        return replace(new, input=now)

    def standing(self, result: Result) -> Iterator[Finding]:
        """For a profile."""
        if (side := input_times.side_of(result)) and side.waits:
            message = (
                f"the chip waits for its input in {share(1 - side.step / side.total)} of a step"
            )
            yield Finding(
                *(result.name, result.target, self.id, "regression", message, INPUT_TIME),
                current=waiting.input_time(side.cost),
                advice=self._advice(side),
                locations=_lines(result, side, None),
                details=(sentence(side),),
                seconds=side.total - side.step,
            )

    def _finding(self, result: Result, outcome: Outcome) -> Finding:
        old, new, samples = outcome.old, outcome.new, result.cost.get(SAMPLES)
        what, change = "samples" if samples else "steps", old.total / new.total - 1
        message = (
            f"{share(abs(change))} {'more' if change > 0 else 'fewer'} {what} a second, "
            f"about {rate((samples or 1) / old.total)} → {rate((samples or 1) / new.total)}"
        )
        finding = partial(
            Finding,
            *(result.name, result.target, self.id, times.STATUSES[outcome.state]),
            metric=INPUT_TIME,
            baseline=waiting.input_time(old.cost),
            current=waiting.input_time(new.cost),
            seconds=new.total - new.step - (old.total - old.step),
        )
        if outcome.state == "faster":
            return finding(f"the chip waits less for its input: {message}")
        now = "waits longer" if old.waits else "now waits"
        details = [f"The chip {now} for its input. {sentence(new)}"]
        if outcome.state == "unclear":
            message = f"the input may be slower: {message}"
            other = old.cost.machine not in ("", new.cost.machine)
            details.append(
                f"This {'is another kind of machine, and it' if other else 'machine'} ran at "
                f"×{outcome.machine:.2f}. Use --against to measure both sides on one."
            )
        places = _lines(result, new, old.cost)
        return finding(message, advice=self._advice(new), locations=places, details=tuple(details))

    def _advice(self, side: Side) -> str:
        cost, enough = side.cost, waiting.enough_workers(side.step, side.cost)
        if side.waits_in_phases:
            return "Do less there or do it less often. If it is a loader's work, use more workers."
        is_loader = side.is_held_by_workers or side.lacks_workers
        if is_loader and enough:
            return f"Use {plural(enough, 'worker')} or more, or move that work to the chip."
        if is_loader:
            return (
                f"More workers cannot keep up, with {amount(cost.cores)} cores for each chip. Do "
                "less for each sample, prepare the data ahead, or move that work to the chip."
            )
        if enough and not cost.workers:
            return f"{self.advice} In a loader, {plural(enough, 'worker')} would keep up."
        return self.advice


class Start(ResultRule):
    """The time to the first steady step has grown by much."""

    id = "start-up"
    advice = "Look for more compiles, or for data that is now prepared or loaded before the loop."
    GROWTH = 1.5

    def judge(self, case: Case) -> Iterator[Judgement]:
        result, base = case.result, case.base.input if case.base else None
        old = base.cost if base else case.baseline.input if case.baseline else None
        if not (old and result.input) or case.settings.severity(self.id) == "ignore":
            return
        if (new := result.input.cost.start) > self.GROWTH * max(old.start, LEAST_START):
            before = duration(old.start, digits=2) if old.start else f"under {LEAST_START:g} s"
            message = f"the start takes longer, {before} → {duration(new, digits=2)} with compiles"
            own = result.name, result.target, self.id
            yield Judgement(Finding(*own, "note", message, advice=self.advice))


def sentence(side: Side) -> str:
    cost, step = side.cost, duration(side.step)
    if side.waits_in_phases:
        wait = duration(waiting.periodic_wait(cost))
        return (
            f"The host's work in phases and later stages adds {wait} to an average step of {step}."
        )
    if side.is_held_by_workers:
        batches = "A batch takes" if cost.batches == 1 else "A step's batches take"
        loading = f"{plural(cost.workers, 'worker')} {duration(waiting.loading_time(cost))}"
        return f"{batches} {loading}, and the step takes {step}."
    own = duration(cost.host + cost.host_sleep)
    if side.lacks_workers:
        return (
            f"The loader has no workers, so the main thread spends {own} beside a step of {step}."
        )
    return f"The main thread works or sleeps for {own} beside a step of {step}."


def _is_accepted(case: Case, paired: Outcome, stored: Outcome | None) -> bool:
    """By a ratio, or because the change stores an input that this one agrees with."""
    result, baseline = case.result, case.baseline
    ratio = builds.accepted_ratio(result, baseline, InputBound.id)
    if ratio > 1 and paired.new.total < input_times.UNCONFIRMED_NOISE * ratio * paired.old.total:
        return True
    earlier = result.base.stored if result.base else None
    is_stored_anew = bool(baseline and earlier and earlier.input not in (None, baseline.input))
    return is_stored_anew and stored is not None and stored.state != "slower"


def _lines(result: Result, side: Side, old: InputCost | None) -> tuple[Location, ...]:
    """Those whose time has grown most, with the loader first if it has lost workers."""
    assert result.input
    cost, before = side.cost, old.lines if old else {}
    is_loader = side.is_held_by_workers
    own = result.input.loading_lines if is_loader else result.input.host_lines
    keys = [(at, line_digest(at)) for at in own]
    keys += ((at, line_digest(at) + IN_PHASES) for at in result.input.periodic_lines)
    grown: dict[Location, float] = defaultdict(float)
    for at, key in keys:
        grown[at] += cost.lines.get(key, 0) - before.get(key, 0)
    # With fewer workers, every line may take less than it did.
    most = max(grown.values(), default=0)
    least = min(most, most / 4)
    places = sorted((at for at in grown if grown[at] >= least), key=lambda at: -grown[at])[:3]
    has_fewer = bool(old and cost.workers < old.workers)
    is_ordinary = (is_loader or side.lacks_workers) and not side.waits_in_phases
    if result.input.loader and (is_ordinary or has_fewer):
        places.insert(0 if has_fewer else len(places), result.input.loader)
    edits = list(result.edits[:3]) if old else []
    is_shown = any((at.file, at.line) == (e.file, e.line) for at in places for e in edits)
    places[1:1] = [] if is_shown else edits
    return tuple({(at.file, at.line): at for at in places}.values())[:5]


def _to_store(cost: InputCost) -> InputCost:
    def kept(seconds: float, least: float = LEAST_INPUT / 10) -> float:
        return float(f"{seconds:.3g}") if seconds > least else 0

    names = "host", "host_sleep", "loading", "loading_sleep", *PERIODIC_INPUT
    return replace(
        cost,
        **{name: kept(getattr(cost, name)) for name in names},  # type: ignore[arg-type]
        slack=kept(cost.slack, 0) if kept(cost.host + cost.host_sleep) else 0,
        batches=round(cost.batches, 2),
        reference=kept(cost.reference, 0),
        periodic_reference=kept(cost.periodic_reference, 0),
        lines={line: kept(n) for line, n in cost.lines.items() if kept(n)},
    )
