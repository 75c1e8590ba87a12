"""Marks the locations that a change edited."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from torchgate.model.snapshot import Location, Result


def mark(result: Result, touched: Mapping[str, list[range]]) -> Result:
    def marked(at: Location) -> Location:
        return replace(at, touched=any(at.line in lines for lines in touched.get(at.file, ())))

    phases = result.phases
    if phases:
        found = (
            replace(each, at=marked(each.at), lines=tuple(map(marked, each.lines)))
            for each in phases.found
        )
        phases = replace(phases, found=tuple(found))
    return replace(
        result,
        phases=phases,
        sites=tuple(replace(site, at=marked(site.at)) for site in result.sites),
        clues=tuple(replace(c, locations=tuple(map(marked, c.locations))) for c in result.clues),
    )
