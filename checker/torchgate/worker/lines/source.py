"""Reads the code around a line, to find causes that dispatch no op themselves."""

from __future__ import annotations

import ast
import linecache
from functools import cache

from torchgate.model import syntax
from torchgate.trace.stacks import Frame
from torchgate.trace.trace import Source
from torchgate.worker.lines import frames

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Module)
_STORING_METHODS = ("append", "extend", "add", "update", "insert", "setdefault", "put")


@cache
def enclosing(file: str, line: int) -> tuple[ast.AST, ...]:
    """The module and the statements that hold a line, outermost first."""
    nodes = [
        node
        for node in _statements(file)
        if isinstance(node, ast.Module)
        or (isinstance(node, ast.stmt) and node.lineno <= line <= (node.end_lineno or 0))
    ]
    return tuple(nodes)


@cache
def parsed(file: str) -> ast.Module:
    try:
        return syntax.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):  # Generated code can give any file's name as its own.
        return ast.Module([], [])


@cache
def _statements(file: str) -> list[ast.AST]:
    return [node for node in ast.walk(parsed(file)) if isinstance(node, ast.stmt | ast.Module)]


def _statement_and_scope(frame: Frame) -> tuple[ast.AST, list[ast.stmt]]:
    nodes = enclosing(*frame[:2])
    scope = next(node for node in reversed(nodes) if isinstance(node, _SCOPES))
    return nodes[-1], _body(scope)


@cache
def _body(scope: ast.AST) -> list[ast.stmt]:
    body = [node for node in ast.walk(scope) if isinstance(node, ast.stmt) and node is not scope]
    return sorted(body, key=lambda node: node.lineno)


def describe(frame: Frame) -> Source:
    """With the lines that cost nothing themselves: where its result is kept, and its loop."""
    if not frames.is_user(frame[0]):
        return Source(frames.locate(frame), {})
    related = (
        ("kept", "kept alive at", stored_at(frame)),
        ("branch", "under", branch_around(frame)),
        ("loop", "in the loop at", loop_around(frame)),
    )
    found = {how: frames.location(lines[0], note) for how, note, lines in related if lines}
    return Source(frames.location(frame), found)


def names(node: ast.AST, context: type[ast.expr_context]) -> set[str]:
    found = (each for each in ast.walk(node) if isinstance(each, ast.Name))
    return {name.id for name in found if isinstance(name.ctx, context)}


def _is_simple(node: ast.AST) -> bool:
    return isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Expr | ast.Return)


def set_at(frame: Frame) -> list[Frame]:
    """The latest assignments to the variables that a line reads, nearest first."""
    statement, scope = _statement_and_scope(frame)
    wanted = names(statement, ast.Load) if _is_simple(statement) else set()
    found = []
    for node in reversed(scope):
        if node.lineno < frame[1] and node is not statement and _is_simple(node):
            assigned = names(node, ast.Store) & wanted
            if assigned:
                wanted -= assigned
                found.append((frame[0], node.lineno, frame[2]))
    return found


def stored_at(frame: Frame) -> list[Frame]:
    """Later lines that put this line's result into a container or an attribute."""
    statement, scope = _statement_and_scope(frame)
    made = names(statement, ast.Store) if _is_simple(statement) else set()
    return [
        (frame[0], node.lineno, frame[2])
        for node in scope
        if node.lineno > frame[1] and any(made & names(v, ast.Load) for v in _stored(node))
    ]


def _stored(node: ast.stmt) -> list[ast.expr]:
    if isinstance(node, ast.Assign):
        kept = any(isinstance(each, ast.Subscript | ast.Attribute) for each in node.targets)
        return [node.value] if kept else []
    if isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call):
        stores = isinstance(call.func, ast.Attribute) and call.func.attr in _STORING_METHODS
        return call.args if stores else []
    return []


@cache
def decides(frame: Frame) -> bool | None:
    """Whether what a line computes reaches a condition in its function. None if it is returned."""
    statement, scope = _statement_and_scope(frame)
    tests = [test for node in scope for part in ast.walk(node) for test in _conditions(part)]
    if any(test.lineno <= frame[1] <= (test.end_lineno or 0) for test in tests):
        return True
    reached = _filled(statement)
    for node in 2 * scope:  # A loop can lead back to an earlier line.
        if _is_simple(node) and reached & names(node, ast.Load):
            reached |= _filled(node)
    if any(reached & names(test, ast.Load) for test in tests):
        return True
    returns = (node for node in scope if isinstance(node, ast.Return))
    return None if any(n is statement or reached & names(n, ast.Load) for n in returns) else False


def _conditions(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, ast.If | ast.While | ast.IfExp | ast.Assert):
        return [node.test]
    return node.ifs if isinstance(node, ast.comprehension) else []


def _filled(node: ast.AST) -> set[str]:
    """The variables that a statement assigns, or whose contents it changes."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) and _stored(node):
        return names(node.value.func, ast.Load)
    containers = (each for each in ast.walk(node) if isinstance(each, ast.Subscript))
    stores = [each.value for each in containers if isinstance(each.ctx, ast.Store)]
    return names(node, ast.Store).union(*(names(each, ast.Load) for each in stores))


def loop_around(frame: Frame) -> list[Frame]:
    return _header_around(frame, (ast.For, ast.While))


def branch_around(frame: Frame) -> list[Frame]:
    return _header_around(frame, (ast.If, ast.For, ast.While))


def _header_around(frame: Frame, kinds: tuple[type[ast.stmt], ...]) -> list[Frame]:
    for node in reversed(enclosing(*frame[:2])):
        if isinstance(node, _SCOPES):
            break
        if isinstance(node, kinds) and node.lineno != frame[1]:
            return [(frame[0], node.lineno, frame[2])]
    return []
