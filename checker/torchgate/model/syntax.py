"""Parses Python in a process that has other threads, or a tracer."""

from __future__ import annotations

import ast

from torchgate.model.garbage import collecting_paused


def parse(source: str | bytes, file: str = "<unknown>") -> ast.Module:
    """In Python 3.11, a parse fails if the garbage collector runs code that also parses."""
    with collecting_paused():
        return ast.parse(source, file)
