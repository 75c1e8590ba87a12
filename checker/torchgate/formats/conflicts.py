"""Saves what can be saved of a baseline in which two branches' updates conflict."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace

from torchgate.model.baseline import Baseline

_HUNK = re.compile(
    rb"^(?:\xef\xbb\xbf)?<{7}(?: .*|\r?)\n(?P<ours>(?:.*\n)*?)"
    rb"(?:\|{7}(?: .*|\r?)\n(?:.*\n)*?)?"
    rb"={7}\r?\n(?P<theirs>(?:.*\n)*?)>{7}(?: .*|\r?)(?:\n|\Z)",
    re.MULTILINE,
)


def salvage(data: bytes, decode: Callable[[bytes], Baseline]) -> Baseline | None:
    """Both sides' notes, and whatever only one of them gates. None if there is no conflict."""
    if b"<<<<<<<" not in data or not _HUNK.search(data):
        return None
    ours, theirs = (decode(_HUNK.sub(side, data)) for side in (rb"\g<ours>", rb"\g<theirs>"))
    notes = sorted((ours.note, theirs.note), key=len)
    alike = ours.steps == theirs.steps
    return replace(
        ours,
        note=notes[1] if notes[0] in notes[1] else f"{ours.note.rstrip()}\n{theirs.note}",
        counters=(theirs.counters if alike else {}) | ours.counters,
        cost=theirs.cost | ours.cost,
        timing=tuple({each.build: each for each in (*theirs.timing, *ours.timing)}.values()),
        instructions=tuple(
            {e.build: e for e in (*theirs.instructions, *ours.instructions)}.values()
        ),
        accepted=tuple(dict.fromkeys((*ours.accepted, *theirs.accepted))),
    )
