"""Tells a poll that is repeated until it succeeds from one after which the program goes on.

The run cannot tell: threads take turns, so an item is nearly always there at the first try.
"""

from __future__ import annotations

import ast
from functools import cache
from types import FrameType

from torchgate.worker.lines import frames, source


def is_in_one(frame: FrameType) -> bool:
    line = frames.users_line(frame)
    return bool(line and _is_repeated(*line[:2]))


@cache
def _is_repeated(file: str, line: int) -> bool:
    nodes = source.enclosing(file, line)[::-1]
    loop = next((e for e in nodes if isinstance(e, ast.While | ast.For | ast.FunctionDef)), None)
    if not isinstance(loop, ast.While):
        return False
    asks = next(each for each in nodes if isinstance(each, ast.While | ast.If | ast.Try))
    if isinstance(asks, ast.Try):
        misses = [each.body for each in asks.handlers]
    elif line > (asks.test.end_lineno or 0):
        return False
    else:
        misses = [asks.body, asks.orelse]
    is_all = asks is loop or loop.body == [asks]
    return any(_tries_again(each[-1], is_all) for each in misses if each)


def _tries_again(last: ast.stmt, is_whole_loop: bool) -> bool:
    if isinstance(last, ast.Expr) and isinstance(last.value, ast.Call):
        return ast.unparse(last.value.func).endswith("sleep")
    return isinstance(last, ast.Continue) or (is_whole_loop and isinstance(last, ast.Pass))
