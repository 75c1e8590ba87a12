"""A step consumes another number of samples, or its inputs changed and the number is unknown."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from torchgate.model.fields import Number
from torchgate.model.phases import as_phase, main_figure
from torchgate.model.report import Finding
from torchgate.model.sizes import BATCHES, INPUT_TIME, MEAN, SAMPLES, SIZE, TOKENS
from torchgate.model.units import amount, share
from torchgate.rules.rule import Case, Judgement, ResultRule

_WORDS = {"time": ("longer", "shorter"), "flops": ("more FLOPs", "fewer FLOPs")}


def earlier_cost(case: Case) -> Mapping[str, Number]:
    return case.base.cost if case.base else case.baseline.cost if case.baseline else {}


def has_unknown_inputs(old: Mapping[str, Number], new: Mapping[str, Number]) -> bool:
    """Whether less work may only mean fewer samples."""
    if SIZE not in old or (SAMPLES in old and SAMPLES in new) or SAMPLES in new:
        return False
    return new.get(SIZE, old[SIZE]) != old[SIZE] and new.get("flops") != old.get("flops")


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
        details = (f"The earlier figures in any finding are scaled to {amount(after)} samples.",)
        yield Judgement(Finding(*own, "note", " ".join(said), SAMPLES, details=details))
