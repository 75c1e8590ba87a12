"""Reads and moves the variables of a statement's conditions, in a running frame."""

from __future__ import annotations

import ast
import ctypes
import inspect
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from types import FrameType
from typing import Any

from torchgate.worker.lines.source import parsed

OWN_SCOPES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_SIMPLE = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Expr, ast.Return)


class Scope:
    """A frame's variables. Up to Python 3.12, each read of `f_locals` undoes earlier writes."""

    def __init__(self, frame: FrameType) -> None:
        self.frame, self.globals, self.locals = frame, frame.f_globals, frame.f_locals

    def close(self) -> None:
        """In 3.11 and 3.12 a function's `f_locals` is a copy, which would keep tensors alive.

        It is left alone if the function may have its own use for it, through `locals()`.
        """
        code = self.frame.f_code
        is_copy = code.co_flags & inspect.CO_OPTIMIZED and (3, 11) <= sys.version_info < (3, 13)
        if is_copy and not {"locals", "vars", "exec"}.intersection(code.co_names):
            ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(self.frame), 0)
            self.locals.clear()


class Operand:
    """A name, an attribute, an item, a length, or a choice between such."""

    def __init__(self, node: ast.expr) -> None:
        self.node = node

    @cached_property
    def text(self) -> str:
        return ast.unparse(self.node)

    @cached_property
    def code(self) -> Any:
        return compile(self.text, "<operand>", "eval")

    def read(self, scope: Scope) -> Any:
        return eval(self.code, scope.globals, scope.locals)

    def add(self, scope: Scope, amount: int) -> bool:
        """Returns whether it could be assigned."""
        node = self.node
        with suppress(Exception):
            value = self.read(scope) + amount
            owner = Operand(node.value).read(scope) if isinstance(node, ast.Attribute) else None
            if isinstance(node, ast.Attribute) and _is_read_only(owner, node.attr):
                own = getattr(type(owner), node.attr)
                original, offset = getattr(own, "moved", (own, 0))
                offset += amount
                setattr(type(owner), node.attr, _Moved(original, offset) if offset else original)
            else:
                self._assign(scope, value)
            return bool(self.read(scope) == value)
        return False

    @contextmanager
    def replaced(self, frame: FrameType, value: object) -> Iterator[None]:
        node, undo = self.node, ExitStack()
        with closing(Scope(frame)) as scope:
            owner = Operand(node.value).read(scope) if isinstance(node, ast.Attribute) else None
            if isinstance(node, ast.Attribute) and _is_read_only(owner, node.attr):
                undo.callback(setattr, type(owner), node.attr, getattr(type(owner), node.attr))
                setattr(type(owner), node.attr, value)
            else:
                original = self.read(scope)
                self._assign(scope, value)
                undo.callback(self._put_back, frame, original)
        with undo:
            yield

    def _put_back(self, frame: FrameType, value: object) -> None:
        with closing(Scope(frame)) as scope:
            self._assign(scope, value)

    def _assign(self, scope: Scope, value: object) -> None:
        node = self.node
        if isinstance(node, ast.Name):
            (scope.locals if node.id in scope.locals else scope.globals)[node.id] = value
        elif isinstance(node, ast.Attribute):
            setattr(Operand(node.value).read(scope), node.attr, value)
        elif isinstance(node, ast.Subscript):
            Operand(node.value).read(scope)[ast.literal_eval(node.slice)] = value


class _Moved(property):
    """Stands in for a property that cannot be assigned, such as Lightning's `global_step`."""

    def __init__(self, original: property, offset: int) -> None:
        super().__init__(lambda owner: original.__get__(owner) + offset)
        self.moved = original, offset


def _is_read_only(owner: object, name: str) -> bool:
    found = getattr(type(owner), name, None)
    return isinstance(found, property) and found.fset is None


def heads(file: str) -> Iterator[tuple[ast.stmt, ast.expr | ast.stmt, range]]:
    """Each statement that may test something, with the part that does, and that part's lines."""
    for node in ast.walk(parsed(file)):
        if isinstance(node, ast.If | ast.While) and not isinstance(node.body[0], ast.Raise):
            yield node, node.test, range(node.lineno, (node.test.end_lineno or node.lineno) + 1)
        elif isinstance(node, _SIMPLE):
            yield node, node, range(node.lineno, (node.end_lineno or node.lineno) + 1)


def called_name(call: ast.Call) -> str:
    """Without its module or its owner."""
    return ast.unparse(call.func).rpartition(".")[2]


def is_operand(node: ast.expr) -> bool:
    match node:
        case ast.Call(ast.Name("len"), [sized], []):
            return is_variable(sized)
        case ast.IfExp(test, first, second):
            values = (isinstance(e, ast.Constant) or is_variable(e) for e in (first, second))
            return is_variable(test) and all(values)
    return is_variable(node)


def is_variable(node: ast.expr) -> bool:
    match node:
        case ast.Attribute(owner) | ast.Subscript(owner, ast.Constant()):
            return is_variable(owner)
    return isinstance(node, ast.Name)
