"""Finds conditions such as `step % 50 == 0` in source, and evaluates them in a running frame."""

from __future__ import annotations

import ast
import linecache
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from torchgate.worker.lines.operands import (
    OWN_SCOPES,
    Operand,
    Scope,
    heads,
    is_operand,
    is_variable,
)

_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.FloorDiv)


class Division(NamedTuple):
    dividend: int
    divisor: int
    remainder: int

    @property
    def holds(self) -> bool:
        return self.dividend % self.divisor == self.remainder


class Condition:
    """`dividend % divisor == remainder`, or its negation, in the first `lines` of a statement."""

    def __init__(
        self, file: str, statement: ast.stmt, lines: range, parts: Sequence[ast.expr]
    ) -> None:
        self.file, self.line, self.lines = file, parts[0].lineno, lines
        # Whether what it guards stands on its own line.
        self.is_inline = isinstance(statement, ast.If) and statement.body[0].lineno in lines
        self.operands: list[Operand] = []
        dividend = self._text(parts[0])
        self.in_dividend = range(len(self.operands))
        rest = ", ".join(map(self._text, parts[1:]))
        self.divisor = self.operands[self.in_dividend.stop] if is_variable(parts[1]) else None
        self.formula = eval(f"lambda values: ({dividend}, {rest})")

    def read(self, scope: Scope) -> tuple[int, ...] | None:
        """The operands' values, if all are whole numbers. Arithmetic on a tensor would be an op."""
        with suppress(Exception):
            values = tuple(each.read(scope) for each in self.operands)
            if all(type(each) is int for each in values) and self.division(values).divisor > 1:
                return values
        return None

    def division(self, values: Sequence[int]) -> Division:
        return Division(*self.formula(values))

    def _text(self, node: ast.expr) -> str:
        if isinstance(node, ast.BinOp):
            sign = ("+", "-", "*", "//")[_ARITHMETIC.index(type(node.op))]
            return f"({self._text(node.left)} {sign} {self._text(node.right)})"
        if isinstance(node, ast.Constant):
            return repr(node.value)
        self.operands.append(Operand(node))
        return f"values[{len(self.operands) - 1}]"


@cache
def conditions_in(file: str) -> dict[int, list[Condition]]:
    """By each of their lines."""
    found: dict[int, list[Condition]] = {}
    if not any("%" in line for line in linecache.getlines(file)):
        return found
    for node, head, lines in heads(file):
        for parts in _tests(head, is_tested=head is not node):
            if all(map(_is_arithmetic, parts)):
                condition = Condition(file, node, lines, parts)
                for line in lines:
                    found.setdefault(line, []).append(condition)
    return found


def _tests(node: ast.AST, is_tested: bool) -> Iterator[tuple[ast.expr, ast.expr, ast.expr]]:
    """The dividend, divisor and remainder of each comparison, or each test for truth."""
    match node:
        case ast.Compare(ast.BinOp(left, ast.Mod(), right), [ast.Eq() | ast.NotEq()], [other]):
            yield left, right, other
        case ast.Compare(other, [ast.Eq() | ast.NotEq()], [ast.BinOp(left, ast.Mod(), right)]):
            yield left, right, other
        case ast.BinOp(left, ast.Mod(), right) if is_tested:
            yield left, right, ast.Constant(0)
        case _ if not isinstance(node, OWN_SCOPES):
            is_logic = isinstance(node, ast.BoolOp) or isinstance(getattr(node, "op", 0), ast.Not)
            for child in ast.iter_child_nodes(node):
                yield from _tests(child, is_logic or child is getattr(node, "test", None))


def _is_arithmetic(node: ast.expr) -> bool:
    match node:
        case ast.BinOp(left, op, right):
            return isinstance(op, _ARITHMETIC) and _is_arithmetic(left) and _is_arithmetic(right)
        case ast.Constant(value):
            return type(value) is int
    return is_operand(node)
