"""Lines up two measurements, so that only figures of one method are compared."""

from __future__ import annotations

from dataclasses import dataclass

from torchgate.model.baseline import Baseline
from torchgate.model.summary import family, figures_of
from torchgate.rules.figure import BeforeAfter
from torchgate.rules.rule import Case


@dataclass(frozen=True)
class Aligned:
    sides: BeforeAfter
    # Stored by an older method that this run could not repeat, so not judged.
    outdated: tuple[str, ...] = ()
    # Judged by the older method, which gives another value than today's.
    differing: tuple[str, ...] = ()


def align(old: Baseline, new: Baseline, case: Case) -> Aligned:
    """A figure that `new` has only by an older method than `old`'s counts as not measured."""
    before, after = figures_of(old, case.renames), figures_of(new, case.renames)
    outdated, differing = [], []
    for name in sorted({*old.methods, *new.methods}) if old.methods != new.methods else ():
        stored, used = old.methods.get(name, 1), new.methods.get(name, 1)
        if stored == used or name not in before or name not in after:
            continue
        today = {part: after.pop(part) for part in list(after) if family(part) == name}
        earlier = case.result.earlier.get(str(stored), {})
        repeated = {part: value for part, value in earlier.items() if family(part) == name}
        after |= repeated
        if repeated and repeated != today:
            differing.append(name)
        elif not repeated and stored < used:
            outdated.append(name)
            before = {part: value for part, value in before.items() if family(part) != name}
    sides = BeforeAfter(old, new, before, after, case.result, case.settings, case.renames)
    return Aligned(sides, tuple(outdated), tuple(differing))
