"""Jumps over the statements that run a script's earlier loops, to reach a later one at once."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from contextlib import ExitStack
from types import FrameType
from typing import Any

import torch

from torchgate.worker.lines import following, frames, loop_statements


def skip(statements: Sequence[tuple[str, int]], cleanup: ExitStack) -> None:
    """Each is skipped once, in order. A name that it would have set first gets a zero."""
    left = list(statements)

    def on_event(frame: FrameType, event: str, _: Any) -> bool:
        file = frame.f_code.co_filename
        if not left or frames.relative(file) != left[0][0]:
            return not left
        own = loop_statements.statement_at(file, left[0][1])
        if event == "line" and own.lineno <= frame.f_lineno <= (own.end_lineno or 0):
            variables = frame.f_locals
            for node in ast.walk(own):
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                    variables.setdefault(node.id, torch.zeros(()))
            frame.f_lineno = loop_statements.next_line(file, left.pop(0)[1])  # type: ignore[misc]
        return False

    if left:
        cleanup.enter_context(following.listening(following.Listener(on_event)))
