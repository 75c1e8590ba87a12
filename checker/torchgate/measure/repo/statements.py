"""The statements that a change edited, and which of them the workers have reported as run.

That covers the Python files that a workload loaded, by whole statements. A deletion counts as the
statement beside it in its block. It leaves out comments, docstrings, blocks that end in `raise`,
and what only a compiler runs, as under `triton.jit` or `is_compiling()`.

Lines are watched while files are imported, in the traced steps, also in threads and forks, and in
the search for periodic work. There is no note under `--watch` or `--no-trace`, or if a workload
fails.
"""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from torchgate.measure.repo.edits import Edit, python_source
from torchgate.model.messages import EXECUTED_FILE, WatchedLines
from torchgate.model.snapshot import EditedLine, Location

_WITHOUT_CODE = (ast.Pass, ast.Global, ast.Nonlocal, ast.Try)
_COMPILING = re.compile(r"([\w.]+\.)?(n?jit|jit\.script)(\(.*)?", re.DOTALL)
_WHILE_COMPILING = re.compile(r"\bis_(\w*compiling|scripting|tracing)\(|TYPE_CHECKING")
_BLOCKS = ("body", "orelse", "finalbody")
_DEFINITIONS = (ast.Module, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@dataclass(frozen=True)
class Statement:
    """Of one with a block, only the lines before that. It has run if any of them has."""

    lines: range
    edited: tuple[Location, ...]


def edited(root: Path, by_file: Mapping[str, list[Edit] | None]) -> dict[str, list[Statement]]:
    found: dict[str, list[Statement]] = {}
    for file, edits in by_file.items():
        (source, tree), seen = python_source(root / file), set[int]()
        statements = sorted(_executable(tree), key=lambda each: each.start)
        spans = [each.lines or _beside(each, statements, source) for each in edits or ()]
        for lines in statements:
            own = [n for n in lines if edits is None or any(n in each for each in spans)]
            places = tuple(
                Location(file, n, source=code[:200], touched=True)
                for n in own
                if (code := source[n - 1].strip()) and not code.startswith("#") and n not in seen
            )
            seen.update(own)
            if places:
                found.setdefault(file, []).append(Statement(lines, places))
    return found


def _beside(deletion: Edit, statements: list[range], source: list[str]) -> range:
    """Deleted code would have run if the statement next to it in its block does."""
    code = (each for each in deletion.removed if each.strip() and each.strip()[0] not in "#\"'")
    if (first := next(code, None)) is None or first.split()[0] in ("def", "class", "raise"):
        return range(0)
    before = [each.start for each in statements if each.start <= deletion.new.start][-1:]
    after = [each.start for each in statements if each.start > deletion.new.start][:1]
    alike = (n for n in before + after if _indent(source[n - 1]) == _indent(first))
    return next((range(n, n + 1) for n in alike), range(0))


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def to_watch(statements: Mapping[str, list[Statement]]) -> WatchedLines:
    return tuple(
        (file, each.lines.start, each.lines.stop)
        for file, own in statements.items()
        for each in own
    )


def outcome(
    statements: Mapping[str, list[Statement]], loaded: Collection[str], scratch: str
) -> Iterator[EditedLine]:
    """Only for the files that a workload loaded."""
    executed = set()
    with suppress(FileNotFoundError):
        executed = set(Path(scratch, EXECUTED_FILE).read_text(errors="replace").splitlines())
    for file in sorted(statements.keys() & loaded):
        for each in statements[file]:
            ran = json.dumps([file, each.lines.start]) in executed
            yield from (EditedLine(at, ran) for at in each.edited)


def _executable(node: ast.AST) -> Iterator[range]:
    """Without docstrings, blocks that end by raising, and code that only a compiler runs."""
    decorators = map(ast.unparse, getattr(node, "decorator_list", ()))
    if any(map(_COMPILING.fullmatch, decorators)):
        return
    if isinstance(node, ast.If) and _WHILE_COMPILING.search(ast.unparse(node.test)):
        return
    for part in (*getattr(node, "handlers", ()), *getattr(node, "cases", ())):
        yield from _executable(part)
    for block in (getattr(node, name, []) for name in _BLOCKS):
        if block and isinstance(block[-1], ast.Raise) and not isinstance(node, _DEFINITIONS):
            continue
        for statement in block:
            if _has_code(statement):
                yield _own_lines(statement)
            yield from _executable(statement)


def _has_code(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Expr | ast.AnnAssign):
        is_text = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
        return statement.value is not None and not is_text
    return not isinstance(statement, (ast.Raise, *_WITHOUT_CODE))


def first_line(node: ast.stmt | ast.pattern) -> int:
    """A definition starts at its decorators."""
    return min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))


def _own_lines(statement: ast.stmt) -> range:
    first = first_line(statement)
    blocks = [
        *getattr(statement, "body", ()),
        *(c.pattern for c in getattr(statement, "cases", ())),
    ]
    if not blocks:
        return range(first, (statement.end_lineno or first) + 1)
    return range(first, max(first_line(blocks[0]), statement.lineno + 1))
