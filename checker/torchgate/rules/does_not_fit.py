"""The workload needs more memory than its virtual chip has."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from torchgate.model.chips import PRICES
from torchgate.model.phases import when
from torchgate.model.report import Excuse, Finding
from torchgate.model.snapshot import Result
from torchgate.model.targets import is_virtual_tpu
from torchgate.model.units import amount
from torchgate.rules.rule import Case, Judgement, ResultRule

_FRAGMENTED = (
    "Whether it runs depends on how its memory is fragmented, which is not certain. "
    "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True lowers what is reserved."
)
_ESTIMATED = (
    "Its temporaries are our estimate. The TPU compiler may recompute some of them to fit, which "
    "takes time. These lines hold the most."
)
# The most by which a release before 0.4 overstated a chip's capacity.
_ONCE_LEFT_OUT = 2 << 30


def _excess(result: Result) -> float:
    return max(result.fit.needed - result.fit.capacity, 0) if result.fit else 0


def _fitted_before(case: Case) -> bool:
    """Whether it needs no more than in a baseline from when CUDA's own memory was not counted."""
    result, old = case.result, case.baseline
    if not (old and result.fit and PRICES in result.methods) or PRICES in old.methods:
        return False
    has_grown = result.cost.get("device_memory", 0) > old.cost.get("device_memory", 0)
    return not has_grown and _excess(result) < _ONCE_LEFT_OUT


class DoesNotFit(ResultRule):
    id = "does-not-fit"
    advice = (
        "Lower the batch or the sequence, checkpoint activations, or shard the model. These lines "
        "held the most at the peak."
    )
    acceptable = False
    warns_in_update = True

    def judge(self, case: Case) -> Iterator[Judgement]:
        result, severity = case.result, case.settings.severity(self.id) or "fail"
        if not result.fit or severity == "ignore":
            return
        fit, has = result.fit, f"the chip has {amount(result.fit.capacity, 'bytes')}"
        is_tpu = is_virtual_tpu(result.target)
        if _excess(result):
            had = case.base_can_excuse and case.base and _excess(case.base) >= _excess(result)
            excuse: Excuse = "base" if had else "policy" if severity == "note" else ""
            is_stricter = not excuse and _fitted_before(case)
            steady = result.cost.get("peak_memory", result.cost.get("device_memory", 0))
            phases = result.phases.found if result.phases else ()
            held = [each for each in phases if each.cost.get("device_memory", 0) >= fit.needed]
            apart = f" {when(held[0])}" if held else " before its steady steps"
            stages = result.phases.stages if result.phases else ()
            later = [e for e in stages if e.cost.get("device_memory", 0) >= fit.needed][:1]
            apart = f" from step {amount(later[0].start)} on" if later else apart
            first = [each.condition for each in later if each.condition]
            apart *= steady < fit.needed
            needs = f"{'at least ' * is_tpu}{amount(fit.needed, 'bytes')}"
            yield Judgement(
                Finding(
                    result.name,
                    result.target,
                    self.id,
                    "note" if excuse or is_stricter else "regression",
                    f"does not fit: it needs {needs}{apart}, and {has}",
                    "device_memory",
                    case.baseline.cost.get("device_memory") if case.baseline else None,
                    fit.needed,
                    advice=self.advice,
                    locations=(*first, *fit.largest) or tuple(filter(None, [result.at])),
                    excuse=excuse,
                )
            )
        elif is_tpu and (peak := result.cost.get("device_memory", 0)) > fit.capacity:
            message = f"may not fit: it needs an estimated {amount(peak, 'bytes')}, and {has}"
            finding = Finding(result.name, result.target, self.id, "note", message)
            yield Judgement(replace(finding, advice=_ESTIMATED, locations=fit.largest))
        elif (reserved := result.cost.get("reserved_memory", 0)) > fit.capacity:
            message = f"may not fit: the allocator reserves {amount(reserved, 'bytes')}, and {has}"
            yield Judgement(
                Finding(result.name, result.target, self.id, "note", message, advice=_FRAGMENTED)
            )
