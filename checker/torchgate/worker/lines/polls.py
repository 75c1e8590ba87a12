"""Reads from the source whether a program that polls for an item would go on without it.

The run cannot tell: threads take turns, so an item is nearly always there at the first try.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from functools import cache

from torchgate.trace.stacks import Frame
from torchgate.worker.lines import source

# A call with a timeout of at most so many seconds polls.
BRIEF = 0.01
_BRANCHES = ast.If | ast.While | ast.For


def is_brief(timeout: object) -> bool:
    return isinstance(timeout, int | float) and timeout <= BRIEF


def is_repeated(poll: Sequence[Frame]) -> bool:
    """Whether a `while` tries until it succeeds."""
    return bool(poll) and _is_repeated(*poll[0][:2])


def guards(poll: Sequence[Frame], take: Sequence[Frame]) -> bool:
    """Whether the item is taken only if the poll has found it. A library's poll may do so."""
    if not (poll and take) or poll[0] == take[0]:
        return True
    is_guard = (_guards(*a[:2], b[1]) for a in poll[:2] for b in take if a[0] == b[0] and a != b)
    return any(is_guard) and not is_repeated(poll)


@cache
def _guards(file: str, poll: int, take: int) -> bool:
    statement, around = source.enclosing(file, poll)[-1], source.enclosing(file, take)
    if isinstance(statement, _BRANCHES):
        jumps = (isinstance(e, ast.Continue | ast.Break | ast.Return) for e in ast.walk(statement))
        return statement in around or (isinstance(statement, ast.If) and any(jumps))
    tests = (
        e.iter if isinstance(e, ast.For) else e.test for e in around if isinstance(e, _BRANCHES)
    )
    return any(source.names(statement, ast.Store) & source.names(e, ast.Load) for e in tests)


@cache
def _is_repeated(file: str, line: int) -> bool:
    nodes = source.enclosing(file, line)[::-1]
    loop = next((e for e in nodes if isinstance(e, ast.While | ast.For | ast.FunctionDef)), None)
    asks = next((e for e in nodes if isinstance(e, ast.While | ast.If | ast.Try)), None)
    if not isinstance(loop, ast.While):
        return False
    if isinstance(asks, ast.If):
        misses, hits = [asks.body, asks.orelse], []
    elif isinstance(asks, ast.Try):
        misses, hits = [each.body for each in asks.handlers], [asks.orelse or asks.body, loop.body]
    else:
        return False
    if any(_pauses(each) for miss in misses for each in miss[-2:]):
        return True
    gives_up = any(_leaves(each[-1]) for each in misses if each)
    return not gives_up and any(_leaves(each[-1]) for each in hits)


def _pauses(statement: ast.stmt) -> bool:
    call = statement.value if isinstance(statement, ast.Expr) else None
    return isinstance(call, ast.Call) and ast.unparse(call.func).endswith("sleep")


def _leaves(statement: ast.stmt) -> bool:
    yields = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Yield)
    return yields or isinstance(statement, ast.Return | ast.Break)
