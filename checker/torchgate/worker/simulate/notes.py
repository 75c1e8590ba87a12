"""Collects the ways in which a simulated run differs from a real one, for the user to read."""

from __future__ import annotations

import sys

from torchgate.model.snapshot import Note
from torchgate.worker.lines import frames

_notes: dict[str, Note] = {}


def add(message: str, advice: str) -> None:
    """Note something once, at the user's line that is running."""
    if message not in _notes:
        places = frames.locations(frames.user_stack(sys._getframe()), 1)
        _notes[message] = Note("simulation", message, advice, places)


def taken() -> tuple[Note, ...]:
    return tuple(_notes.values())
