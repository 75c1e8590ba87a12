"""Lines up two measurements, and says which figures two different methods measured."""

from __future__ import annotations

from dataclasses import dataclass

from torchgate.estimate import timeline
from torchgate.judge.scaling import scaled
from torchgate.model.baseline import Baseline
from torchgate.model.chips import PRICES
from torchgate.model.summary import family, figures_of
from torchgate.model.workload import LAUNCH, RANKS
from torchgate.rules.figure import BeforeAfter
from torchgate.rules.rule import Case, FigureRule

# A revision of `compiled_ops` is one of how torch.compile is measured. It outdates these figures
# too in a step that uses torch.compile, and nothing in any other.
_UNDER_COMPILE = frozenset(
    {"flops", "dispatched_ops", "host_syncs", "converted_elements", "slow_warnings", "saved_bytes"}
    | {
        "memory_growth",
        "op_growth",
        "byte_growth",
        "peak_memory",
        "device_memory",
        "reserved_memory",
    }
)


@dataclass(frozen=True)
class Aligned:
    sides: BeforeAfter
    # The figures whose earlier side has an older revision.
    outdated: frozenset[str] = frozenset()

    def is_outdated(self, name: str, rule: FigureRule) -> bool:
        """Whether the change of method alone could have moved this figure."""
        return not self.outdated.isdisjoint((LAUNCH, family(name), *rule.made_from))


def align(old: Baseline, new: Baseline, case: Case) -> Aligned:
    """A figure that `new` has only by an older method than `old`'s counts as not measured."""
    old = scaled(old, new)
    before, after = figures_of(old, case.renames), figures_of(new, case.renames)
    outdated = frozenset(name for name, n in new.methods.items() if old.methods.get(name, 1) < n)
    # A digest has no order.
    if old.methods.get(PRICES) != new.methods.get(PRICES):
        outdated |= set(timeline.FIGURES)
    if "compiled_ops" in outdated:
        outdated = (
            outdated | _UNDER_COMPILE if before.get("compiled_ops") else outdated - {"compiled_ops"}
        )
    if RANKS in outdated and case.result.slowest_rank:
        outdated |= {LAUNCH}
    stale = {name for name, n in old.methods.items() if new.methods.get(name, 1) < n}
    after = {name: value for name, value in after.items() if family(name) not in stale}
    sides = BeforeAfter(old, new, before, after, case.result, case.settings, case.renames)
    return Aligned(sides, outdated)
