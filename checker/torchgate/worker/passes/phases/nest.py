"""The loops around a script's step: their counters, and how many steps they say the run has."""

from __future__ import annotations

import ast
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from functools import cached_property
from types import FrameType

from torchgate.trace.stacks import Stack
from torchgate.worker.lines import frames, loop_statements
from torchgate.worker.lines.operands import Operand, Scope, called_name, is_operand, is_variable

_LIGHTNINGS_LOOP = "/loops/fit_loop.py"
_WRAPPERS = ("enumerate", "tqdm", "track", "iter")
_PLAIN = (ast.BinOp, ast.UnaryOp, ast.operator, ast.unaryop, ast.Constant, ast.expr_context)


class Loop:
    def __init__(self, frame: FrameType, node: ast.For | ast.While) -> None:
        self.frame, self.file, self.node = id(frame), frame.f_code.co_filename, node
        self.code = frame.f_code
        self.is_users = frames.is_user(self.file)
        self.body = range(node.body[0].lineno, (node.body[-1].end_lineno or node.lineno) + 1)
        # Its rounds, and the steps after which it ends the run. 0 stands for unknown.
        self.size = self.limit = 0
        with closing(Scope(frame)) as scope, suppress(Exception):
            if isinstance(node, ast.For):
                self.size = _size(node.iter, scope)
            elif self.file.endswith(_LIGHTNINGS_LOOP):
                own = scope.locals["self"]
                self.size, self.limit = (max(n or 0, 0) for n in (own.max_epochs, own.max_steps))
        # The instruction with which its body starts, and how often that ran in each step.
        own = (start for start, _, line in self.code.co_lines() if line == self.body.start)
        self.entry = min(own, default=-1)
        self.rounds: Counter[int] = Counter()

    @cached_property
    def targets(self) -> list[Operand]:
        found = ast.walk(self.node.target) if isinstance(self.node, ast.For) else ()
        return [Operand(each) for each in found if isinstance(each, ast.Name)]

    @cached_property
    def counters(self) -> list[Operand]:
        """Its own variables, and those that its body adds to."""
        added = (each.target for each in ast.walk(self.node) if isinstance(each, ast.AugAssign))
        own = {ast.unparse(each): Operand(each) for each in added if is_variable(each)}
        return [*self.targets, *own.values()]

    @cached_property
    def iterated(self) -> list[ast.expr]:
        """The variables and the calls of `range` that give its rounds, if nothing else does."""
        found = _sources(self.node.iter) if isinstance(self.node, ast.For) else []
        is_known = all(is_variable(each) or _is_range(each) for each in found)
        return found if is_known else []

    def empty(self, frame: FrameType, undo: ExitStack) -> None:
        """No line follows a loop that ends its function, so it is started again, with no rounds."""
        ranges = list(filter(_is_range, self.iterated))

        def no_rounds(*_: int) -> range:
            ranges.pop()
            if not ranges:
                del frame.f_globals["range"]
            return range(0)

        if ranges:
            frame.f_globals["range"] = no_rounds
            undo.callback(lambda: ranges and frame.f_globals.pop("range"))
        for node in filter(is_variable, self.iterated):
            undo.enter_context(Operand(node).replaced(frame, ()))

    def begins_round(self, frame: FrameType) -> bool:
        """At the first line of its body, which a statement of several lines comes back to."""
        return frame.f_lasti == self.entry and self.node.lineno not in self.body


class Nest:
    def __init__(self, stack: Iterable[FrameType]) -> None:
        """`stack` has the frames that a step ends in, outermost first."""
        self.loops = [
            Loop(frame, node)
            for frame in stack
            for node in loop_statements.around(frame.f_code.co_filename, frame.f_lineno)
        ]
        self.by_line = {(each.file, each.body.start): each for each in self.loops}
        # The outermost loop that goes round in every step, those around it, and its steps.
        self.inner: Loop | None = None
        self.outer: list[Loop] = []
        self.steps = 0

    def finish_learning(self, steps: Sequence[int]) -> None:
        running = (each for each in self.loops if all(each.rounds[step] for step in steps))
        if inner := next(running, None):
            self.inner, self.outer = inner, self.loops[: self.loops.index(inner)]
            self.steps = math.ceil(inner.size * len(steps) / sum(inner.rounds[n] for n in steps))

    @property
    def epochs(self) -> int:
        """0 if the loops do not say."""
        return math.prod(each.size for each in self.outer) if self.inner else 0

    def ends_with_loader(self, taken_at: Stack) -> bool:
        """Not if the only loop starts the loader again, or takes its batches by hand."""
        inner = self.inner
        if not (inner and inner.is_users) or self.outer:
            return True
        head = range(inner.node.lineno, inner.body.start)
        loops = [e for file, line, _ in taken_at for e in loop_statements.around(file, line)]
        if any(isinstance(each, ast.While) for each in (inner.node, *loops)):
            return False
        calls = (e for e in ast.walk(inner.node.iter) if isinstance(e, ast.Call))  # type: ignore[union-attr]
        is_cycled = any(ast.unparse(each.func).endswith("cycle") for each in calls)
        return not is_cycled and any(file == inner.file and n in head for file, n, _ in taken_at)

    def way_out(self) -> int:
        """The line to jump to, to end an epoch of the user's own loops that has no loader, or 0."""
        if not (self.inner and self.outer and self.steps and self.inner.is_users):
            return 0
        outer = self.outer[-1]
        is_last = outer.frame == self.inner.frame and outer.node.body[-1] is self.inner.node
        is_emptied = bool(self.inner.iterated) and outer.frame != self.inner.frame
        if after := loop_statements.line_after(self.inner.file, self.inner.node):
            return after
        return outer.body.start if is_last else self.inner.node.lineno * is_emptied


def _size(node: ast.expr, scope: Scope) -> int:
    """Only `len` is called. A call such as `enumerate` is looked through."""
    if not isinstance(node, ast.Call):
        return len(Operand(node).read(scope)) if is_variable(node) else 0
    name = called_name(node)
    if name in ("range", "trange") and all(map(_is_plain, node.args)):
        return len(range(*(Operand(each).read(scope) for each in node.args)))
    if name == "zip":
        return min(filter(None, (_size(each, scope) for each in node.args)))
    return _size(node.args[0], scope) if name in _WRAPPERS else 0


def _sources(node: ast.expr) -> list[ast.expr]:
    if not (isinstance(node, ast.Call) and node.args and called_name(node) in ("zip", *_WRAPPERS)):
        return [node]
    return [
        e for each in node.args[: None if called_name(node) == "zip" else 1] for e in _sources(each)
    ]


def _is_range(node: ast.expr) -> bool:
    return isinstance(node, ast.Call) and ast.unparse(node.func) == "range"


def _is_plain(node: ast.AST) -> bool:
    if isinstance(node, ast.expr) and is_operand(node):
        return True
    if isinstance(node, ast.Call) and ast.unparse(node.func) in ("int", "min", "max"):
        return all(map(_is_plain, node.args))
    return isinstance(node, _PLAIN) and all(map(_is_plain, ast.iter_child_nodes(node)))
