"""Lets a loop go on past a periodic upload that was refused, by catching that statement's error."""

from __future__ import annotations

import ast
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from torchgate.model import syntax
from torchgate.model.snapshot import Location


def statement_to_skip(root: Path, stack: Sequence[Location], is_late: bool) -> Location | None:
    """The innermost call whose result is unused, if the stack is under a test of a remainder.

    `is_late` means that the set-up and the ordinary steps are known to run, so any place will do.
    """
    unused = None
    for depth, at in enumerate(stack):
        around = _statements_at(root / at.file, at.line)
        if not unused and around and isinstance(around[-1], ast.Expr):
            unused = Location(at.file, around[-1].lineno)
        if unused and is_late and depth < len(stack) - 1:
            return unused
        for test in (each for each in reversed(around) if isinstance(each, ast.If)):
            if any(isinstance(each, ast.Mod) for each in ast.walk(test.test)):
                return unused or Location(at.file, test.lineno)
    return unused if is_late and not stack[1:] else None


def _statements_at(file: Path, line: int) -> list[ast.stmt]:
    """From the outermost to the innermost."""
    with suppress(OSError, SyntaxError, ValueError):
        nodes = (
            each for each in ast.walk(syntax.parse(file.read_bytes())) if isinstance(each, ast.stmt)
        )
        return [each for each in nodes if each.lineno <= line <= (each.end_lineno or 0)]
    return []


class Catching(ast.NodeTransformer):
    """Puts the statements that begin on these lines into `try` blocks."""

    def __init__(self, lines: Collection[int]) -> None:
        self.lines = lines

    def visit_Expr(self, node: ast.stmt) -> ast.stmt:
        self.generic_visit(node)
        if node.lineno not in self.lines:
            return node
        handler = ast.ExceptHandler(ast.Name("Exception", ast.Load()), None, [ast.Pass()])
        return ast.fix_missing_locations(
            ast.copy_location(ast.Try([node], [handler], [], []), node)
        )

    visit_If = visit_Expr
