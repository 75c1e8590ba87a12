"""Parses Python in a process that has other threads, or a tracer."""

from __future__ import annotations

import ast
import gc


def parse(source: str | bytes, file: str = "<unknown>") -> ast.Module:
    """In Python 3.11, a parse fails if the garbage collector runs code that also parses."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return ast.parse(source, file)
    finally:
        if was_enabled:
            gc.enable()
