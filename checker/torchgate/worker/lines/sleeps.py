"""Tells listeners of each sleep that the program asks for, in the thread that asks."""

from __future__ import annotations

from collections.abc import Callable

listeners: list[Callable[[float], None]] = []


def asked_for(seconds: float) -> None:
    for each in listeners:
        each(seconds)
