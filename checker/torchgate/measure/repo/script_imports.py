"""The packages that a script imports, itself or through the project's modules. Nothing is run."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from pathlib import Path

from torchgate.measure.workers import libraries
from torchgate.model import syntax


def packages(root: Path, words: Sequence[str]) -> list[tuple[str, bool]]:
    """Each top-level name, with whether an `if` or a `try` guards its import."""
    file = libraries.script_file(root, words)
    if not file:
        return []
    # A script may put a folder above it on the path itself.
    above = [each for each in file.parents[1:] if each.is_relative_to(root)]
    return list(_imports(file, [file.parent, root, root / "src", *above], set()))


def _imports(file: Path, folders: list[Path], seen: set[Path]) -> Iterator[tuple[str, bool]]:
    seen.add(file)
    try:
        body = syntax.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return  # Running it says what is wrong.
    for module, level, guarded in _statements(body, False):
        top = module.partition(".")[0]
        own = libraries.local(module, list(file.parents[level - 1 : level]) if level else folders)
        if own and own not in seen:
            yield from ((each, inner or guarded) for each, inner in _imports(own, folders, seen))
        elif not (own or level or _is_own(top, folders)):
            yield top, guarded


def _is_own(top: str, folders: list[Path]) -> bool:
    modules = (any((folder / top).glob("*.py")) for folder in folders)
    return libraries.local(top, folders) is not None or any(modules)


def _statements(parent: ast.AST, guarded: bool) -> Iterator[tuple[str, int, bool]]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.Import):
            yield from ((alias.name, 0, guarded) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            inner = (f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names)
            yield from ((each, node.level, guarded) for each in (node.module, *inner) if each)
        elif not isinstance(node, ast.expr):
            choice = isinstance(node, ast.If) and "__name__" not in ast.unparse(node.test)
            yield from _statements(node, guarded or choice or isinstance(node, ast.Try | ast.Match))
