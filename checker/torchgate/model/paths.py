"""Paths as text."""

from __future__ import annotations


def inside(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")
