"""Ranks the lines that may be responsible for a change."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

from torchgate.model.baseline import Baseline, StoredSite
from torchgate.model.fields import Number
from torchgate.model.names import assigned_in, words_in
from torchgate.model.snapshot import Clue, Location, Result, Site
from torchgate.model.summary import (
    LIBRARY,
    LIBRARY_FIGURES,
    MAX_LIBRARY_LINES,
    clue_site,
    family,
    located_clues,
    stored_site,
)
from torchgate.rules import FIGURES
from torchgate.rules.figure import Figure
from torchgate.rules.rule import Suspect

MAX_LOCATIONS = 5
# So few edits are shown even if nothing ties them to the figure.
FEW_EDITS = 3
OBSERVED = "observed at"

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
        own = (s for s in self.baseline.sites if s.op not in FIGURES and s.op != LIBRARY)
        return match(self.result.sites, own)

    def clues(self, metric: str) -> list[Clue]:
        """The probes' explanations, without those that the baseline had if any is new."""
        clues = [clue for clue in located_clues(self.result) if clue.metric == metric]
        known = match(
            [clue_site(clue) for clue in clues], (s for s in self.baseline.sites if s.op == metric)
        )
        new = [clue for index, clue in enumerate(clues) if index not in known]
        ranked = sorted(new or clues, key=lambda c: not any(at.touched for at in c.locations))
        return ranked or [clue for clue in self.result.clues if clue.metric == metric]

    def lines_with_share(self, figure: Figure) -> list[Suspect]:
        """Every line that has a share of the figure."""
        share = partial(share_of, names=figure.sites or (figure.name,))
        scale = self._scale(figure)
        found = []
        for index, site in enumerate(self.result.sites):
            if amount := share(site.figures):
                old = self.matched.get(index)
                before = 0 if old is None else scale * share(old.figures) if old.figures else amount
                edited = old is None or old.code != stored_site(site).code
                found.append(Suspect(site, amount, amount - before, not before, edited))
        return found

    def suspects(self, figure: Figure) -> list[Suspect]:
        """Lines whose share of the figure grew: touched ones, then new ones, then innermost."""
        everyone = self.lines_with_share(figure)
        floor = max((each.excess for each in everyone), default=0) / 10
        grown = [
            each
            for each in everyone
            if each.excess > 0 and (each.excess >= floor or figure.scope == "steps")
        ]
        return sorted(
            grown, key=lambda s: (not s.site.at.touched, not s.new, s.site.depth, -s.excess)
        )

    def lines_of(self, figure: Figure) -> set[tuple[str, int]]:
        places = [each.site.at for each in self.suspects(figure)]
        places += [at for clue in self.clues(figure.name) for at in clue.locations]
        return {(at.file, at.line) for at in places}

    def locations(self, figure: Figure, first: Sequence[Location] = ()) -> tuple[Location, ...]:
        places = [place for clue in self.clues(figure.name) for place in clue.locations]
        inside = [at for at in places if at.library]
        places = [
            *sorted((at for at in places if not at.library), key=lambda at: not at.touched),
            *first,
        ]
        explained = len(places)
        suspects = self.suspects(figure)
        lines_with_share = sorted(
            self.lines_with_share(figure), key=lambda s: (s.site.depth, -s.amount)
        )
        for each in suspects or lines_with_share[:2]:
            places.append(replace(each.site.at, note=_note(figure, each)))
            places += filter(None, [each.site.related.get(figure.related)])
        self._add_edits(places, explained, suspects or lines_with_share[:2])
        if suspects and figure.scope == "steps":
            old = (
                each.site for each in lines_with_share if each.excess <= 0 and not each.site.depth
            )
            places[MAX_LOCATIONS - 1 :] = []
            places += [replace(site.at, note="already in the baseline") for site in old]
        inside += self._grown_in_libraries(figure, suspects)
        if not (places or inside) and self.result.at:
            places = [replace(self.result.at, note=OBSERVED)]
        return unique(places) + tuple(at for at in inside[:1] if at not in places)

    def _grown_in_libraries(self, figure: Figure, suspects: list[Suspect]) -> list[Location]:
        """Where the baseline keeps no library's line for a cost, only a new line's are known."""
        names = figure.sites or (figure.name,)
        share = partial(share_of, names=names)
        stored = [
            each for each in self.baseline.sites if each.op == LIBRARY and share(each.figures)
        ]
        is_count = any(name in LIBRARY_FIGURES or "::" in name for name in names)
        kept = is_count or bool(stored)
        lines = [at for s in suspects if s.new or kept for at in library_lines(s.site, figure)]
        if not kept:
            return lines
        excess: dict[Location, Number] = defaultdict(int)
        for line in (line for site in self.result.sites for line in site.inside):
            excess[line.at] += share(line.figures)
        merged = [Site(at, LIBRARY, "", 0, {}) for at, amount in excess.items() if amount]
        before = {n: share(old.figures) for n, old in match(merged, stored).items()}
        # A line that the baseline had no room for may have cost as much as the least that it has.
        is_full = not is_count and len(stored) >= MAX_LIBRARY_LINES
        unknown = min(share(each.figures) for each in stored) if is_full else 0
        for index, each in enumerate(merged):
            excess[each.at] -= self._scale(figure) * before.get(index, unknown)
        return sorted((at for at in lines if excess[at] > 0), key=lambda at: -excess[at])

    def _scale(self, figure: Figure) -> float:
        """From the baseline's number of steps to this run's."""
        steps = self.result.steady.steps, self.baseline.steps
        # A recording follows the lines for a fixed number of steps.
        rescale = figure.scope == "steps" and all(steps) and self.result.origin != "record"
        return steps[0] / steps[1] if rescale else 1

    def _add_edits(self, places: list[Location], explained: int, suspects: list[Suspect]) -> None:
        """An edited line may cost nothing itself, as one that sets a flag does."""
        edits = {(at.file, at.line): at for at in self.result.edits}
        leading = {(at.file, at.line) for at in places[: explained + 1]}
        if any(at.touched for at in places[: explained + 1]) or leading & edits.keys():
            explained = len(places)
        shown = {(at.file, at.line): at for at in places}
        around = [at for each in suspects for at in (each.site.at, *each.site.related.values())]
        used = {word for at in around for word in words_in(at.source)}
        related = [
            at for line, at in edits.items() if line in shown or assigned_in(at.source) & used
        ]
        chosen = related or (list(edits.values()) if len(edits) <= FEW_EDITS else [])
        position = min(explained, 2) if related or len(chosen) == 1 else min(explained + 1, 2)
        own = (shown.get((at.file, at.line), at) for at in chosen[:2])
        places[position:position] = [
            at if at.note != OBSERVED else replace(at, note="") for at in own
        ]


def share_of(figures: Mapping[str, Number], names: Sequence[str]) -> Number:
    return sum(n for name, n in figures.items() if name in names or family(name) in names)


def library_lines(site: Site, figure: Figure) -> dict[Location, Number]:
    """Those under a line that have some of the figure, with their shares, largest first."""
    shares = [
        (share_of(each.figures, figure.sites or (figure.name,)), each) for each in site.inside
    ]
    return {line.at: share for share, line in sorted(shares, key=lambda each: -each[0]) if share}


def unique(places: Iterable[Location]) -> tuple[Location, ...]:
    first: dict[tuple[str, int], Location] = {}
    for place in places:
        first.setdefault((place.file, place.line), place)
    return tuple(first.values())[:MAX_LOCATIONS]


def _note(figure: Figure, suspect: Suspect) -> str:
    """When a line that nobody edited costs more, the cause may lie in the set-up."""
    estimated = figure.scope == "step" or figure.unit == "bytes"
    if suspect.site.depth and not suspect.edited:
        return "through"
    return OBSERVED if suspect.excess <= 0 or (estimated and not suspect.edited) else ""
