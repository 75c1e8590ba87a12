"""Arithmetic over a kernel's arguments, as the policy's `kernels` write it."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

MAX_LENGTH = 500
# What a formula can ask of a tensor, each with its name in a trace.
_ATTRIBUTES = {"numel": "elements", "nbytes": "size", "shape": "shape"}
_FUNCTIONS: dict[str, Callable[..., Any]] = {"min": min, "max": max, "log2": math.log2}
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: math.pow,
}
_FORM = "write it like 6 * x.numel * weight.shape[0], with nbytes, min, max and log2 if needed"
Formula = Callable[[Mapping[str, Any]], Any]


def checked(text: str) -> str:
    if text:
        _parsed(text)
    return text


def value(text: str, arguments: Mapping[str, Any]) -> float:
    """Raises ValueError if the arguments do not fit."""
    try:
        found = float(_parsed(text)(arguments))
    except KeyError as error:
        raise ValueError(f"it has no argument {error}, only {', '.join(arguments)}") from None
    except (ArithmeticError, AttributeError, IndexError, TypeError) as error:
        raise ValueError(f"{text} does not fit its arguments: {error}") from None
    if not 0 <= found < math.inf:
        raise ValueError(f"{text} gives {found}")
    return found


def _parsed(text: str) -> Formula:
    if len(text) > MAX_LENGTH:
        raise ValueError(f"a formula has at most {MAX_LENGTH} characters")
    try:
        return _formula(ast.parse(text.strip(), mode="eval").body)
    except SyntaxError:
        raise ValueError(f"{text} is no formula; {_FORM}") from None


def _formula(node: ast.expr) -> Formula:
    match node:
        case ast.Constant(int() | float() as number):
            return lambda _: number
        case ast.Name(name):
            return lambda given: given[name]
        case ast.Attribute(owner, name) | ast.Call(ast.Attribute(owner, name), [], []) if (
            name in _ATTRIBUTES
        ):
            tensor = _formula(owner)
            return lambda given: getattr(tensor(given), _ATTRIBUTES[name])
        case ast.Subscript(
            owner, ast.Constant(int()) | ast.UnaryOp(ast.USub(), ast.Constant(int()))
        ):
            listed, index = _formula(owner), ast.literal_eval(node.slice)
            return lambda given: listed(given)[index]
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _applied(_OPERATORS[type(op)], [left, right])
        case ast.Call(ast.Name(name), operands, []) if name in _FUNCTIONS:
            return _applied(_FUNCTIONS[name], operands)
    raise ValueError(f"a formula cannot have {ast.unparse(node)}; {_FORM}")


def _applied(function: Callable[..., Any], operands: list[ast.expr]) -> Formula:
    parts = list(map(_formula, operands))
    return lambda given: function(*(float(each(given)) for each in parts))
