"""Compares a time with the base's processes or a stored figure, and says when to measure more."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal

from torchgate.model import stats
from torchgate.model.baseline import Baseline, StoredTiming
from torchgate.model.fields import Severity
from torchgate.model.policy import Settings, Tolerance
from torchgate.model.report import Comparison, Status
from torchgate.model.samples import LOW, median_and_iqr, quantile
from torchgate.model.sizes import samples_ratio
from torchgate.model.snapshot import Result
from torchgate.model.summary import floor_of, stored_timing
from torchgate.model.targets import is_host, is_stand_in
from torchgate.model.timings import Pair
from torchgate.rules import quiet
from torchgate.rules.builds import accepted_ratio, entry_for

PAIRED_TOLERANCE = Tolerance(0.02)
STORED_TOLERANCE = Tolerance(0.12)
# For a time that could not be measured again: a recording or an import.
UNCONFIRMED_TOLERANCE = Tolerance(0.25)
# Two checkouts of the same code differ by this much, since their paths lay memory out differently.
NOISE = 1.005
MIN_SAMPLES = 5
ROUNDS_TO_STORE = 3
MAX_ROUNDS = 6
STATUSES: dict[str, Status] = {
    "slower": "regression",
    "faster": "improvement",
    "unclear": "inconclusive",
}
_BUSY = "The machine was busier than for the baseline. Use --against to cancel that out."
_WAS_BUSY = "The machine was busy when the baseline was timed. Run `torchgate update --timings`."


@dataclass(frozen=True)
class Outcome:
    state: Literal["same", "slower", "faster", "accepted", "unclear"]
    comparison: Comparison
    settled: bool = True
    reason: str = ""
    # Whether it would be "slower" if the machine had been quiet.
    busy: bool = False


def severity(result: Result, settings: Settings) -> Severity:
    """CPU kernel time says little about a TPU, and a recording does not wait for its device."""
    unwaited = result.origin == "record" and not is_host(result.target)
    return settings.severity("timing") or (
        "note" if unwaited or is_stand_in(result.target) else "fail"
    )


def stored_entry(result: Result, baseline: Baseline | None) -> StoredTiming | None:
    return entry_for(result, baseline.timing if baseline else ())


def adds_time(paired: Outcome, stored: Outcome | None) -> bool:
    """Whether the pairs show that the change itself is behind some of a slower stored time."""
    pairs = paired.comparison
    if pairs.lower is not None and pairs.lower > NOISE:
        return True
    # If undecided pairs also lean towards slower, the base may not have the slowdown.
    return bool(stored and paired.state == "unclear" and pairs.ratio**2 > stored.comparison.ratio)


def paired(result: Result, baseline: Baseline | None, settings: Settings) -> Outcome | None:
    base = result.base
    if base is None or not base.pairs:
        return None
    if base.result and (scale := samples_ratio(base.result.cost, result.cost)) != 1:
        pairs = (replace(e, base=tuple(scale * sample for sample in e.base)) for e in base.pairs)
        base = replace(base, pairs=tuple(pairs))
    before = median_and_iqr([sample for pair in base.pairs for sample in pair.base])
    after = median_and_iqr([sample for pair in base.pairs for sample in pair.head])
    found = stats.estimate(base.pairs, base.interleaved, base.family)
    if found is None:
        comparison = Comparison("paired", *before, *after, after[0] / before[0], pairs=1)
        return Outcome("unclear", comparison, False, "One pair gives no interval.")
    comparison = Comparison(
        "paired", *before, *after, found.ratio, found.lower, found.upper, len(base.pairs)
    )
    limit = _paired_limit(settings, before[0])
    allowed = limit * accepted_ratio(result, baseline, "timing")
    if found.lower > allowed:
        return Outcome("slower", comparison)
    if found.upper < 1 / limit:
        return Outcome("faster", comparison)
    if allowed > limit and found.ratio > limit:
        return Outcome("accepted", comparison, found.clearing < allowed)
    if found.clearing < allowed:
        return Outcome("same", comparison, found.clearing > 1 / limit)
    remedy = _what_would_settle(found, allowed, len(base.pairs))
    reason = f"The interval includes the tolerance, ×{allowed:.3g}. {remedy}"
    return Outcome("unclear", comparison, False, reason)


def _what_would_settle(found: stats.Estimate, allowed: float, pairs: int) -> str:
    """An interval narrows with the root of the number of pairs."""
    bound = found.clearing if found.ratio < allowed else found.lower
    distance = abs(math.log(allowed / found.ratio)) or 1e-9
    needed = max(math.ceil(pairs * (math.log(bound / found.ratio) / distance) ** 2), pairs + 1)
    if needed <= stats.LOOKS[-1]:
        times = math.ceil(needed / pairs)
        return f"About {needed} pairs would settle it, so multiply --budget by {times}."
    enough = math.ceil(100 * (found.clearing - 1))
    return (
        f"More pairs are unlikely to settle it. A timing tolerance of {enough}% would, and on cpu "
        "instructions=True measures without noise."
    )


def stored(result: Result, baseline: Baseline | None, settings: Settings) -> Outcome | None:
    """Compare low quantiles, and discount what the reference loop shows the machine to add."""
    timing, entry = result.timing, stored_entry(result, baseline)
    if timing is None or entry is None or baseline is None:
        return None
    scale = samples_ratio(baseline.cost, result.cost)
    entry = replace(entry, median=entry.median * scale, iqr=entry.iqr * scale)
    low, reference = floor_of(timing)
    ratio = low / (entry.median * entry.low) if entry.low else timing.median / entry.median
    machine = reference / entry.reference if reference and entry.reference else 1.0
    comparison = Comparison("stored", entry.median, entry.iqr, timing.median, timing.iqr, ratio)
    default = STORED_TOLERANCE if len(timing.rounds) > 1 else UNCONFIRMED_TOLERANCE
    limit = _stored_limit(settings, default, entry.median)
    suspect = _stored_limit(settings, STORED_TOLERANCE, entry.median)
    settled = 1 / suspect <= min(ratio, ratio / machine) and max(ratio, ratio / machine) <= suspect
    if ratio > limit and sum(len(each.samples) for each in timing.rounds) < MIN_SAMPLES:
        return Outcome("unclear", comparison, False, "There are too few samples.")
    if min(ratio, ratio / machine) > limit:
        if len(quiet.samples(timing, entry)) < MIN_SAMPLES:
            return Outcome("unclear", comparison, False, _BUSY, busy=True)
        return Outcome("slower", comparison, settled)
    if max(ratio, ratio / machine) < 1 / limit:
        # As for a regression, every round must agree, and the slower side must have been quiet.
        worst = max(quantile(each.samples, LOW) for each in timing.rounds) / low
        if max(ratio, ratio / machine) * worst >= 1 / limit:
            return Outcome("same", comparison, settled)
        if not quiet.was_stored_quietly(entry):
            is_quieter = quiet.was_stored_quietly(stored_timing(timing, entry.build))
            return Outcome(
                "unclear" if is_quieter else "same", comparison, True, _WAS_BUSY * is_quieter
            )
        if sum(len(each.samples) for each in timing.rounds) < MIN_SAMPLES:
            return Outcome("unclear", comparison, False, "There are too few samples.")
        return Outcome("faster", comparison, settled)
    if max(ratio, ratio / machine) > limit:
        reason = f"The machine itself ran at ×{machine:.2f}. Use --against to cancel that out."
        return Outcome("unclear", comparison, settled, reason)
    return Outcome("same", comparison, settled)


def is_precise(result: Result, settings: Settings, pair: Pair) -> bool:
    """Whether five such pairs would usually clear unchanged code. Ungated timing is only shown."""
    margin = math.log(_paired_limit(settings, quantile(pair.base, 0.5)))
    return severity(result, settings) != "fail" or stats.pair_error(pair) <= margin / 3


def wants_pair(result: Result, baseline: Baseline | None, settings: Settings) -> bool:
    pairs = len(result.base.pairs) if result.base else 0
    if pairs not in stats.LOOKS:
        return pairs < stats.LOOKS[-1]
    outcome = paired(result, baseline, settings)
    undecided = outcome is not None and not outcome.settled and pairs < stats.LOOKS[-1]
    return undecided and severity(result, settings) == "fail"


def wants_round(result: Result, baseline: Baseline | None, settings: Settings, store: bool) -> bool:
    """`store` says that this timing may become a baseline."""
    rounds = len(result.timing.rounds) if result.timing else 0
    if not rounds or severity(result, settings) != "fail":
        return False
    outcome = stored(result, baseline, settings)
    if outcome:
        # A slow phase can outlast the usual rounds, and slow a step more than the reference loop.
        close = (
            outcome.state == "slower"
            and outcome.comparison.ratio < 1 + UNCONFIRMED_TOLERANCE.relative
        )
        patience = 3 if close else 2 if outcome.busy else 1
        return not outcome.settled and rounds < MAX_ROUNDS * patience
    return store and (
        rounds < ROUNDS_TO_STORE or (rounds < MAX_ROUNDS and not _best_rounds_agree(result))
    )


def may_be_slower(result: Result, baseline: Baseline | None, settings: Settings) -> bool:
    """Further rounds can only lower the time that is compared with a stored one."""
    outcome, entry = stored(result, baseline, settings), stored_entry(result, baseline)
    if outcome is None or entry is None:
        return False
    return outcome.comparison.ratio > _stored_limit(settings, STORED_TOLERANCE, entry.median)


def _best_rounds_agree(result: Result) -> bool:
    """Slow phases differ from each other, so two best rounds that agree saw the machine's best."""
    rounds = result.timing.rounds if result.timing else ()
    best, second = sorted(quantile(each.reference, LOW) for each in rounds)[:2]
    return second < 1.05 * best


def _limit(tolerance: Tolerance, seconds: float) -> float:
    return 1 + tolerance.allowance(seconds) / seconds


def _paired_limit(settings: Settings, seconds: float) -> float:
    return _limit(settings.tolerances.get("timing") or PAIRED_TOLERANCE, seconds)


def _stored_limit(settings: Settings, default: Tolerance, seconds: float) -> float:
    """A tight `timing` tolerance is meant for pairs. Only `stored_timing` can tighten this one."""
    if own := settings.tolerances.get("stored_timing"):
        return _limit(own, seconds)
    return max(
        _limit(default, seconds), _limit(settings.tolerances.get("timing") or default, seconds)
    )
