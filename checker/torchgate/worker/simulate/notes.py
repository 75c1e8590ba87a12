"""Collects the ways in which a simulated run differs from a real one, for the user to read."""

from __future__ import annotations

import sys

from torchgate.model.snapshot import Note
from torchgate.worker.lines import frames

_notes: dict[str, Note] = {}


def add(message: str, advice: str, topic: str = "", rule: str = "simulation") -> None:
    """Note something at the user's line that first runs it. A `topic` keeps its latest message."""
    first = _notes.get(topic or message)
    places = first.locations if first else frames.locations(frames.user_stack(sys._getframe()), 1)
    _notes[topic or message] = Note(rule, message, advice, places)


def taken() -> tuple[Note, ...]:
    return tuple(_notes.values())
