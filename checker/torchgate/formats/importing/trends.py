"""How the values of one report stand to those of the report before."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from enum import Enum, auto

from torchgate.formats.importing.reports import Dump, in_short_report
from torchgate.model.counts import unit_of


class Trend(Enum):
    # No running total can do this.
    FELL = auto()
    GREW = auto()
    # It grew, and a time is the same to the nanosecond, which only a running total explains.
    CARRIED = auto()
    STILL = auto()


def of_counters(old: Dump, new: Dump) -> Trend:
    before, after = old.counters, new.counters
    if _lost(before, after, new) or any(after[name] < before.get(name, 0) for name in after):
        return Trend.FELL
    grew = any(after[name] > before[name] for name in after if name in before)
    return Trend.GREW if grew else Trend.STILL


def of_metrics(old: Dump, new: Dump) -> Trend:
    if _lost({name: samples for name, (samples, _) in old.metrics.items()}, new.metrics, new):
        return Trend.FELL
    grew = carried = False
    for name, (samples, total) in new.metrics.items():
        samples_before, total_before = old.metrics.get(name, (0, 0))
        if samples < samples_before:
            return Trend.FELL
        if samples > samples_before:
            grew = True
        elif total != total_before:
            return Trend.FELL
        elif total and unit_of(name) == "ns" and not name.endswith("Data"):
            carried = True
    return Trend.STILL if not grew else Trend.CARRIED if carried else Trend.GREW


def is_repeat(old: Dump, new: Dump) -> bool:
    return (old.counters, old.metrics) == (new.counters, new.metrics)


def fell(old: Dump, new: Dump) -> bool:
    return Trend.FELL in (of_counters(old, new), of_metrics(old, new))


def _lost(before: Mapping[str, int], after: Collection[str], new: Dump) -> bool:
    """A report leaves out what is zero, and a short one much else."""
    lost = [name for name, value in before.items() if value and name not in after]
    if lost and all(map(in_short_report, new.names)):
        return any(map(in_short_report, lost))
    return bool(lost)
