"""Guesses from the project's code, without running it, which device it is written for."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from torchgate.measure.repo import project_files
from torchgate.measure.workers import libraries

_FRONT_ENDS = {"torch_xla": "xla", "torch_tpu": "tpu"}
_IMPORT = re.compile(rb"^\s*(?:import|from)\s+(torch_xla|torch_tpu)\b", re.MULTILINE)
_NAMED = re.compile(r"(?:--?[\w.-]*(?:device|accelerator|backend)=|--)?(cpu|xla|tpu)(?::\d+)?")


def of_project(root: Path) -> str:
    for path in project_files.files(root):
        if path.endswith(".py") and (found := _IMPORT.search(_read(Path(path)))):
            return _FRONT_ENDS[found[1].decode()]
    return "cpu"


def of_script(root: Path, words: Sequence[str]) -> str:
    """An argument that names a device counts first, and then an import that no `if` guards."""
    file = libraries.script_file(root, words)
    imports = list(_imports(file, [file.parent, root, root / "src"], set())) if file else []
    named = [found[1] for word in words[1:] if (found := _NAMED.fullmatch(word))]
    if not named:
        return next((device for device, guarded in imports if not guarded), "cpu")
    # Libraries on top of torch_xla call its device "tpu" too.
    return "xla" if named[-1] == "tpu" and "tpu" not in dict(imports) else named[-1]


def _imports(file: Path, folders: list[Path], seen: set[Path]) -> Iterator[tuple[str, bool]]:
    """The front ends that a file or the project's modules under it import, if guarded or not."""
    seen.add(file)
    try:
        body = ast.parse(_read(file))
    except (SyntaxError, ValueError):
        return  # Running it says what is wrong.
    for module, level, guarded in _statements(body, False):
        if (top := module.partition(".")[0]) in _FRONT_ENDS:
            yield _FRONT_ENDS[top], guarded
            continue
        own = libraries.local(module, list(file.parents[level - 1 : level]) if level else folders)
        if own and own not in seen:
            yield from ((each, inner or guarded) for each, inner in _imports(own, folders, seen))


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


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError:
        return b""
