"""A step consumes another number of samples, or its inputs changed and the number is unknown."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from torchgate.model.fields import Number
from torchgate.model.phases import as_phase, main_figure
from torchgate.model.report import Finding
from torchgate.model.sizes import (
    BATCHES,
    INPUT_TIME,
    MEAN,
    OPERANDS,
    SAMPLES,
    SIZE,
    TOKENS,
    samples_ratio,
)
from torchgate.model.units import amount, rate, share
from torchgate.rules import input_times
from torchgate.rules.rule import Case, Judgement, ResultRule
from torchgate.rules.weights import STEP_TIME

_FIXED_COSTS = (
    "What a step does once, such as an optimizer's update, is now spread over fewer samples. Use a "
    "larger batch, or do that work less often."
)
_LARGER_INPUT = (
    "The model's input has grown, for as many samples. If its batch is not the first dimension, "
    "set `samples`."
)
_WORDS = {"time": ("longer", "shorter"), "flops": ("more FLOPs", "fewer FLOPs")}


def earlier_cost(case: Case) -> Mapping[str, Number]:
    return case.base.cost if case.base else case.baseline.cost if case.baseline else {}


def has_unknown_inputs(old: Mapping[str, Number], new: Mapping[str, Number]) -> bool:
    """Whether less work may only mean fewer samples."""
    if SIZE not in old or SIZE not in new or (SAMPLES in old and SAMPLES in new):
        return False
    is_alike = old.get(OPERANDS) == new.get(OPERANDS)
    return is_alike and new[SIZE] != old[SIZE] and new.get("flops") != old.get("flops")


def with_cause(finding: Finding, case: Case) -> Finding:
    """A cost that is higher only for each sample comes from the step's having fewer of them."""
    result, old = case.result, earlier_cost(case)
    is_fixed = all(f"{SAMPLES}.{MEAN}" not in each for each in (old, result.cost))
    ratio, metric = samples_ratio(old, result.cost), finding.metric
    has_grown = SAMPLES in old and result.cost.get(SIZE, 0) >= 2 * old.get(SIZE, math.inf)
    if finding.status == "regression" and metric == "flops" and ratio == 1 and has_grown:
        return replace(finding, details=(*finding.details, _LARGER_INPUT))
    is_cheaper = metric in old and result.cost.get(metric, math.inf) <= old[metric]
    if not (finding.status == "regression" and is_fixed and ratio < 1 and is_cheaper):
        return finding
    samples = result.cost[SAMPLES]
    lead = f"a step has {amount(samples)} samples, not {amount(old[SAMPLES])}"
    if old.get(STEP_TIME) and result.cost.get(STEP_TIME):
        before, after = ratio * old[STEP_TIME], result.cost[STEP_TIME]
        if sides := input_times.deciding(result, case.baseline, case.settings):
            before, after = sides.totals(before)
        if after > before:
            rates = f"{rate(samples / before)} → {rate(samples / after)}"
            lead = f"{share(1 - before / after)} fewer samples a second, about {rates}"
    # FLOPs do not grow for each sample by a smaller batch alone.
    is_batch = old.get(BATCHES) == result.cost.get(BATCHES) and metric != "flops"
    places = (*result.fed_at[:1] * is_batch, *result.edits[:2], *finding.locations)
    return replace(
        finding,
        message=lead,
        details=(f"For as many samples: {finding.message}.", *finding.details),
        advice=_FIXED_COSTS,
        locations=tuple({(at.file, at.line): at for at in places}.values())[:5],
    )


class Samples(ResultRule):
    id = "samples"
    advice = 'Say how many a step has, with samples=N or samples="package.module:function".'
    reads = (SAMPLES, TOKENS, SIZE, INPUT_TIME)

    def judge(self, case: Case) -> Iterator[Judgement]:
        result, old, new = case.result, earlier_cost(case), case.result.cost
        own = result.name, result.target, self.id
        if case.settings.severity(self.id) == "ignore":
            return
        if has_unknown_inputs(old, new):
            message = "the inputs' shapes changed, and the samples in a step are unknown"
            details = ("So the figures are for a step, and none counts as an improvement.",)
            yield Judgement(Finding(*own, "note", message, advice=self.advice, details=details))
        is_fixed = all(SAMPLES in each and f"{SAMPLES}.{MEAN}" not in each for each in (old, new))
        if not is_fixed or old[SAMPLES] == new[SAMPLES]:
            return
        before, after = old[SAMPLES], new[SAMPLES]
        what = "batch" if old.get(BATCHES) == new.get(BATCHES) else "samples in a step"
        way = "grew" if after > before else "fell"
        said = [f"the {what} {way} from {amount(before)} to {amount(after)}."]
        steps = as_phase(old), as_phase(new)
        if (name := main_figure(steps[1])) in _WORDS and steps[0].get(name):
            step, sample = (steps[1][name] / steps[0][name] * n - 1 for n in (1, before / after))
            each = f"{share(abs(sample))} {'dearer' if sample > 0 else 'cheaper'}"
            said.append(
                f"A step {'is' if name == 'time' else 'has'} {share(abs(step))} "
                f"{_WORDS[name][step < 0]}, and each sample "
                f"{f'is {each}' if abs(sample) >= 0.005 else 'costs the same'}."
            )
        if memory := next(
            (n for n in ("device_memory", "peak_memory") if n in old and n in new), ""
        ):
            room = f" of {amount(result.fit.capacity, 'bytes')}" if result.fit else ""
            sizes = " → ".join(amount(each[memory], "bytes") for each in (old, new))
            said.append(f"Memory {sizes}{room}.")
        details = (f"A finding's earlier figures are scaled to {amount(after)} samples.",)
        yield Judgement(Finding(*own, "note", " ".join(said), SAMPLES, details=details))
