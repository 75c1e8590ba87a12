"""Finds comparisons such as `step >= 1000` in source, and evaluates them in a running frame."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cache, cached_property
from itertools import pairwise
from typing import Any

from torchgate.worker.lines import frames
from torchgate.worker.lines.operands import (
    OWN_SCOPES,
    Operand,
    Scope,
    called_name,
    heads,
    is_operand,
    is_variable,
)
from torchgate.worker.lines.source import parsed

Values = tuple[float, ...]
_SIGNS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//"}
_SIGNS |= {ast.Pow: "**", ast.LShift: "<<"}
_TESTS: dict[type, Callable[[Any, Any], bool]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
MAX_MEMBERS = 8
_EXITS = ("exit", "quit")


class _Member(Operand):
    """One of the whole numbers in a small container, in their order."""

    def __init__(self, container: ast.expr, number: int) -> None:
        super().__init__(container)
        self.number = number

    def read(self, scope: Scope) -> Any:
        own = super().read(scope)
        is_small = isinstance(own, dict | list | tuple | set) and len(own) <= MAX_MEMBERS**2
        return sorted(each for each in own if type(each) is int)[self.number] if is_small else None


class Comparison:
    """It stands in the first `lines` of a statement."""

    def __init__(
        self, file: str, statement: ast.stmt, lines: range, sides: Sequence[Any], test: type
    ) -> None:
        self.file, self.line, self.lines, self.statement = file, sides[0].lineno, lines, statement
        self.whole = range(lines.start, (statement.end_lineno or lines.start) + 1)
        self.is_inline = isinstance(statement, ast.If) and statement.body[0].lineno in lines
        self.test, self.operands = _TESTS[test], list[Operand]()
        # The numbers of the operands that are functions, and must turn out to be clocks.
        self.called: set[int] = set()
        self.formula = " - ".join(map(self._text, sides))

    @cached_property
    def margin(self) -> Callable[[Values], float]:
        return eval(f"lambda values: {self.formula}")  # type: ignore[no-any-return]

    def ends(self, loops: Collection[ast.stmt]) -> bool:
        """Whether its statement leaves one of these loops, or sets a flag on which one is left."""
        flags = {
            ast.unparse(target)
            for node in ast.walk(self.statement)
            if isinstance(node, ast.Assign)
            and (node is self.statement or isinstance(node.value, ast.Constant))
            for target in node.targets
        }
        leaving = [each for loop in loops for each in _leaving(loop)]
        tested = {flag for each in leaving for flag in _flags(each.test)}
        return self.statement in leaving or _exits(self.statement) or not flags.isdisjoint(tested)

    def read(self, scope: Scope) -> Values | None:
        """The operands' values, if all are numbers. A clock is read without moving it."""
        with suppress(Exception):
            found = [_in_seconds(each.read(scope)) for each in self.operands]
            for number in self.called:
                found[number] = getattr(found[number], "__func__", found[number]).peek()
            if all(type(each) in (int, float) for each in found):
                self.margin(values := tuple(found))
                return values
        return None

    def holds(self, values: Values) -> bool:
        return self.test(self.margin(values), 0)

    def _text(self, node: Any) -> str:
        if isinstance(node, ast.BinOp):
            return f"({self._text(node.left)} {_SIGNS[type(node.op)]} {self._text(node.right)})"
        if isinstance(node, ast.Constant):
            return repr(node.value)
        if elapsed := _timedelta_of(node):
            return self._text(elapsed)
        if (
            isinstance(node, ast.Call)
            and (not node.args or called_name(node) == "now")
            and called_name(node) != "timedelta"
        ):
            self.called.add(len(self.operands))
            node = node.func
        self.operands.append(node if isinstance(node, Operand) else Operand(node))
        return f"values[{len(self.operands) - 1}]"


@cache
def comparisons_in(file: str) -> dict[int, list[Comparison]]:
    """By each of their lines."""
    found: dict[int, list[Comparison]] = {}
    for statement, head, lines in heads(file):
        for node in _compares(head):
            for sides, test in _pairs(node, frames.is_user(file)):
                own = Comparison(file, statement, lines, sides, test)
                for line in lines:
                    found.setdefault(line, []).append(own)
    return found


def _pairs(node: ast.Compare, with_members: bool) -> Iterator[tuple[list[Any], type]]:
    """`epoch in milestones` is an equality with each of them."""
    for (left, right), test in zip(pairwise([node.left, *node.comparators]), node.ops, strict=True):
        if not _is_arithmetic(left):
            continue
        if type(test) in _TESTS and _is_arithmetic(right):
            yield [left, right], type(test)
        elif with_members and isinstance(test, ast.In) and not isinstance(left, ast.Constant):
            members = getattr(right, "elts", None) or [
                _Member(right, number) for number in range(MAX_MEMBERS * is_variable(right))
            ]
            yield from (
                ([left, e], ast.Eq) for e in members if isinstance(e, _Member) or _is_arithmetic(e)
            )


def compares_a_counter(file: str) -> bool:
    """Whether it compares a variable that it counts up."""
    counted = {
        ast.unparse(e.target) for e in ast.walk(parsed(file)) if isinstance(e, ast.AugAssign)
    }
    every = (each for own in comparisons_in(file).values() for each in own)
    return any(operand.text in counted for each in every for operand in each.operands)


def _compares(node: ast.AST) -> Iterator[ast.Compare]:
    if isinstance(node, ast.Compare):
        yield node
    for child in () if isinstance(node, OWN_SCOPES) else ast.iter_child_nodes(node):
        yield from _compares(child)


def _in_seconds(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.timestamp()
    return value.total_seconds() if isinstance(value, timedelta) else value


def _timedelta_of(node: object) -> ast.expr | None:
    """The difference of dates whose seconds an expression takes."""
    match node:
        case ast.Call(ast.Attribute(elapsed, "total_seconds")):
            return elapsed
        case ast.Attribute(ast.BinOp() as elapsed, "seconds"):
            return elapsed
    return None


def _is_arithmetic(node: ast.expr) -> bool:
    if elapsed := _timedelta_of(node):
        return _is_arithmetic(elapsed)
    match node:
        case ast.Call(function, arguments, keywords) if called_name(node) == "timedelta":
            given = (*arguments, *(each.value for each in keywords))
            return all(isinstance(each, ast.Constant) or is_variable(each) for each in given)
        case ast.Call(function) if called_name(node) == "now":
            return is_variable(function)
        case ast.BinOp(left, ast.Pow() | ast.LShift(), right):
            return all(isinstance(e, ast.Constant) and _is_arithmetic(e) for e in (left, right))
        case ast.BinOp(left, op, right):
            return type(op) in _SIGNS and _is_arithmetic(left) and _is_arithmetic(right)
        case ast.Constant(value):
            return type(value) in (int, float)
        case ast.Call(function, [], []):
            return is_variable(function)
    return is_operand(node)


def _exits(statement: ast.stmt) -> bool:
    match statement:
        case ast.If(_, [*_, ast.Raise()]):
            return True
        case ast.If(_, [*_, ast.Expr(ast.Call(function))]):
            return ast.unparse(function).endswith(_EXITS)
    return False


@cache
def _leaving(loop: ast.stmt) -> list[ast.If | ast.While]:
    """The statements whose tests decide whether a loop goes on."""
    found: list[ast.If | ast.While] = [loop] if isinstance(loop, ast.While) else []
    waiting = [(each, True) for each in ast.iter_child_nodes(loop)]
    while waiting:
        node, is_own = waiting.pop()
        ways = (ast.Return, ast.Break) if is_own else ast.Return
        if isinstance(node, ast.If) and (isinstance(node.body[-1], ways) or _exits(node)):
            found.append(node)
        if not isinstance(node, ast.FunctionDef):
            is_own &= not isinstance(node, ast.For | ast.While)
            waiting += ((each, is_own) for each in ast.iter_child_nodes(node))
    return found


def _flags(test: ast.expr) -> Iterator[str]:
    match test:
        case ast.BoolOp(_, values):
            yield from (flag for each in values for flag in _flags(each))
        case ast.UnaryOp(ast.Not(), operand):
            yield from _flags(operand)
        case _ if is_variable(test):
            yield ast.unparse(test)
