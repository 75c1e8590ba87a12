"""Finds loops in source: the one around a line, its branches, and those that train after it."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Collection, Iterator, Sequence
from functools import cache

from torchgate.trace.stacks import Frame
from torchgate.worker.lines.source import parsed

_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


@cache
def outermost(file: str, line: int) -> range:
    """The lines of the loop that holds this line, within its function. They may be none."""
    around = (loop for loop in _loops_in(_scope(file, line)) if _holds(loop, line))
    return next(map(_lines, around), range(0))


def around(file: str, line: int) -> list[ast.For | ast.While]:
    """The loops that hold this line, within its function, outermost first."""
    loops = (each for each in ast.walk(_scope(file, line)) if isinstance(each, ast.For | ast.While))
    return [each for each in loops if _holds(each, line)]


def line_after(file: str, loop: ast.stmt) -> int:
    """Of the statement that follows a loop in its own block, or 0."""
    blocks = (block for node in ast.walk(parsed(file)) for _, block in ast.iter_fields(node))
    own = next(each for each in blocks if isinstance(each, list) and loop in each)
    return next((each.lineno for each in own[own.index(loop) + 1 :]), 0)


def branches_not_taken(file: str, line: int, ran: Collection[int]) -> Iterator[int]:
    """The first line of each, in the loop around a line or else in its function.

    A branch that calls nothing, or that raises, has no cost worth naming.
    """
    scope = _scope(file, line)
    waiting = [next((loop for loop in _loops_in(scope) if _holds(loop, line)), scope)]
    while waiting:
        node = waiting.pop()
        for block in (node.body, node.orelse) if isinstance(node, ast.If) else ():
            if not block or any(n in ran for each in block for n in _lines(each)):
                continue
            calls = any(isinstance(n, ast.Call) for each in block for n in ast.walk(each))
            if calls and node.lineno in ran and not isinstance(block[-1], ast.Raise):  # type: ignore[attr-defined]
                yield block[0].lineno
        waiting += (n for n in ast.iter_child_nodes(node) if not isinstance(n, _FUNCTIONS))


def later_training(running: Sequence[Frame]) -> Iterator[tuple[Frame, Frame]]:
    """Each statement that trains after a running one of its function, with the running one."""
    for frame in reversed(running):
        file, line, function = frame
        own = _called(statement_at(file, line))
        for node in _following(_scope(file, line), line):
            if not isinstance(node, (*_FUNCTIONS, ast.ClassDef)) and (
                _trains(file, node, set()) or (own and own in map(_called, ast.walk(node)))
            ):
                yield (file, node.lineno, function), frame


@cache
def statement_at(file: str, line: int) -> ast.stmt:
    """The innermost one."""
    return [n for n in ast.walk(parsed(file)) if isinstance(n, ast.stmt) and _holds(n, line)][-1]


def next_line(file: str, line: int) -> int:
    """Of the first statement after this line's own."""
    return next(_following(_scope(file, line), line)).lineno


def _called(statement: ast.AST) -> str:
    """The function whose call is all that a statement does, unless it is a built-in."""
    match statement:
        case ast.Expr(ast.Call(function)) | ast.Assign(_, ast.Call(function)):
            return "" if hasattr(builtins, name := ast.unparse(function)) else name
    return ""


def _following(parent: ast.AST, line: int) -> Iterator[ast.stmt]:
    """The statements after this line's own, in each block around it."""
    for _, block in ast.iter_fields(parent):
        statements = (
            [n for n in block if isinstance(n, ast.stmt)] if isinstance(block, list) else []
        )
        for number, node in enumerate(statements):
            if _holds(node, line):
                yield from () if node.lineno == line else _following(node, line)
                yield from statements[number + 1 :]


def _trains(file: str, node: ast.AST, seen: set[str], in_loop: bool = False) -> bool:
    """Whether it calls `backward` in a loop, itself or through functions of the same file."""
    in_loop |= isinstance(node, _LOOPS)
    if isinstance(node, ast.Call):
        name = ast.unparse(node.func).rpartition(".")[2]
        if name == "backward" and in_loop:
            return True
        called = [each for each in _functions(file) if each.name == name and name not in seen]
        if any(_trains(file, each, seen | {name}, in_loop) for each in called):
            return True
    return any(_trains(file, child, seen, in_loop) for child in ast.iter_child_nodes(node))


@cache
def _functions(file: str) -> list[ast.FunctionDef]:
    return [node for node in parsed(file).body if isinstance(node, ast.FunctionDef)]


def _scope(file: str, line: int) -> ast.AST:
    """The innermost function that holds a line, or else its module."""
    tree = parsed(file)
    around = [n for n in ast.walk(tree) if isinstance(n, _FUNCTIONS) and _holds(n, line)]
    return around[-1] if around else tree


def _loops_in(node: ast.AST) -> Iterator[ast.stmt]:
    """The outermost ones, without those of inner functions."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, _LOOPS):
            yield child
        elif not isinstance(child, _FUNCTIONS):
            yield from _loops_in(child)


def _holds(node: ast.stmt | ast.expr, line: int) -> bool:
    return line in _lines(node)


def _lines(node: ast.stmt | ast.expr) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)
