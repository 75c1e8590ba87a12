"""Ranks the lines that may be responsible for a change."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from torchgate.judge.changes import Change
from torchgate.judge.summary import clue_site, located_clues, stored_site
from torchgate.model.baseline import Baseline, Number, StoredSite
from torchgate.model.metrics import METRICS
from torchgate.model.snapshot import Clue, Location, Result, Site

MAX_LOCATIONS = 5
OBSERVED = "observed at"

# metric: the sites' figure that accounts for it, and the kind of related line worth showing
_EVIDENCE = {
    "flops": ("flops.", ""),
    "compiled_ops": ("ops", ""),
    "traced_ops": ("ops", "loop"),
    "dispatched_ops": ("ops", "loop"),
    "largest_graph": ("ops", "loop"),
    "output_bytes": ("output_bytes", "kept"),
    "aliased_bytes": ("output_bytes", ""),
    "compiled_memory": ("result_bytes", ""),
    "peak_memory": ("peak_memory", "kept"),
    "collectives": ("result_bytes", ""),
}
# A line that has moved or been renamed is still known by its text, or else by its ops.
_IDENTITIES: tuple[Callable[[StoredSite], object], ...] = (
    lambda site: site.code and (site.place, site.code, site.shape),
    lambda site: site.code and (site.place, site.code),
    lambda site: site.code and (site.code, site.shape),
    lambda site: site.shape and (site.place, site.shape),
    lambda site: site.shape,
    lambda site: site.code and (site.code, site.op),
    lambda site: (site.place, site.op),
)


@dataclass(frozen=True)
class Suspect:
    site: Site
    amount: Number
    excess: Number
    new: bool
    edited: bool


def match(sites: Sequence[Site], stored: Iterable[StoredSite]) -> dict[int, StoredSite]:
    """Pair each site with at most one stored site, by the strongest likeness first."""
    current = [stored_site(site) for site in sites]
    free = list(stored)
    matched: dict[int, StoredSite] = {}
    for identity in _IDENTITIES:
        waiting = defaultdict(list)
        for old in free:
            waiting[identity(old)].append(old)
        # Where two lines are alike, the one that the change left alone is the old one.
        for index in sorted(range(len(sites)), key=lambda n: sites[n].at.touched):
            key = identity(current[index])
            if index not in matched and key and waiting[key]:
                matched[index] = waiting[key].pop(0)
        free = [old for group in waiting.values() for old in group]
    return matched


class Locator:
    def __init__(self, result: Result, baseline: Baseline) -> None:
        self.result = result
        self.baseline = baseline

    @cached_property
    def matched(self) -> dict[int, StoredSite]:
        return match(self.result.sites, (s for s in self.baseline.sites if s.op not in METRICS))

    def clues(self, metric: str) -> list[Clue]:
        """The probes' explanations, without those that the baseline had if any is new."""
        clues = [clue for clue in located_clues(self.result) if clue.metric == metric]
        known = match(
            [clue_site(clue) for clue in clues], (s for s in self.baseline.sites if s.op == metric)
        )
        new = [clue for index, clue in enumerate(clues) if index not in known]
        ranked = sorted(new or clues, key=lambda c: not any(at.touched for at in c.locations))
        return ranked or [clue for clue in self.result.clues if clue.metric == metric]

    def suspects(self, change: Change) -> list[Suspect]:
        """Lines whose share of the figure grew: touched ones, then new ones, then innermost."""
        everyone = self._holders(change, self._figures(change))
        floor = max((each.excess for each in everyone), default=0) / 10
        grown = [
            each
            for each in everyone
            if each.excess > 0 and (each.excess >= floor or change.metric.scope == "steps")
        ]
        return sorted(
            grown, key=lambda s: (not s.site.at.touched, not s.new, s.site.depth, -s.excess)
        )

    def locations(self, change: Change) -> tuple[Location, ...]:
        places = [place for clue in self.clues(change.metric.id) for place in clue.locations]
        places.sort(key=lambda place: not place.touched)
        if change.metric.id == "wide_flops":
            upcasts = [each for each in self._holders(change, ("upcasts",)) if each.excess > 0]
            upcasts.sort(key=lambda each: (each.site.depth, not each.site.at.touched, not each.new))
            for each in upcasts[:1]:
                places += [replace(each.site.at, note="widened at"), *_related(each.site, "wide")]
        kind = _EVIDENCE.get(change.metric.id, ("", ""))[1]
        suspects = self.suspects(change)
        holders = sorted(
            self._holders(change, self._figures(change)), key=lambda s: (s.site.depth, -s.amount)
        )
        for each in suspects or holders[:2]:
            places += [replace(each.site.at, note=_note(change, each)), *_related(each.site, kind)]
        if suspects and change.metric.scope == "steps":
            old = (each.site for each in holders if each.excess <= 0 and not each.site.depth)
            places[MAX_LOCATIONS - 1 :] = []
            places += [replace(site.at, note="already in the baseline") for site in old]
        if not places and self.result.at:
            places = [replace(self.result.at, note=OBSERVED)]
        unique: dict[tuple[str, int], Location] = {}
        for place in places:
            unique.setdefault((place.file, place.line), place)
        return tuple(unique.values())[:MAX_LOCATIONS]

    def _figures(self, change: Change) -> tuple[str, ...]:
        figure = _EVIDENCE.get(change.metric.id, (change.metric.id,))[0]
        if figure == "flops.":
            everything = (*self.result.cost, *self.baseline.cost)
            return tuple({name for name in everything if name.startswith(figure)})
        return change.figures or (figure,)

    def _holders(self, change: Change, figures: tuple[str, ...]) -> list[Suspect]:
        steps = self.result.steady.steps, self.baseline.steps
        rescale = change.metric.scope == "steps" and all(steps) and self.result.origin != "record"
        scale = steps[0] / steps[1] if rescale else 1
        found = []
        for index, site in enumerate(self.result.sites):
            if amount := sum(site.figures.get(figure, 0) for figure in figures):
                old = self.matched.get(index)
                before = scale * sum(old.figures.get(name, 0) for name in figures) if old else 0
                if old and not old.figures:
                    before = amount
                edited = old is None or old.code != stored_site(site).code
                found.append(Suspect(site, amount, amount - before, not before, edited))
        return found


def _related(site: Site, kind: str) -> list[Location]:
    return [site.related[kind]] if kind in site.related else []


def _note(change: Change, suspect: Suspect) -> str:
    """When a line that nobody edited costs more, the cause may lie in the set-up."""
    estimated = change.metric.scope == "step" or change.metric.unit == "bytes"
    if suspect.site.depth and not suspect.edited:
        return "through"
    return OBSERVED if suspect.excess <= 0 or (estimated and not suspect.edited) else ""
