"""The library imports with which a file begins, which one process can do ahead for many."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from torchgate.model import syntax
from torchgate.model.scripts import is_launcher, launched, program_of

_LOADED = {"torch", "torchgate", "torch_xla", "numpy", "__future__", *sys.stdlib_module_names}
MAX_DEPTH = 4


def script_file(root: Path, line: Sequence[str]) -> Path | None:
    """None for a module or a command that is not the project's."""
    words = launched(line)
    if words[0] != "-m":
        return root / words[0] if (root / words[0]).exists() else None
    folders, module = [root, root / "src"], program_of(words)
    return local(f"{module}.__main__", folders) or local(module, folders)


def of_script(root: Path, words: Sequence[str]) -> tuple[str, ...]:
    """None behind a launcher, which sets variables that a library may read on import."""
    file = None if is_launcher(words) else script_file(root, words)
    if file and words[0] == "-m":  # Its package is imported first.
        file = local(words[1].partition(".")[0], [root, root / "src"])
    return of_file(root, file) if file else ()


def of_file(root: Path, file: Path) -> tuple[str, ...]:
    """Only those before any other statement, which might set a variable that a library reads."""
    return tuple(_leading(file, [file.parent, root, root / "src"], MAX_DEPTH))


def _leading(file: Path, folders: list[Path], depth: int) -> Iterator[str]:
    try:
        body = syntax.parse(file.read_bytes()).body
    except (OSError, SyntaxError, ValueError):
        return  # Importing it says what is wrong.
    for node in body:
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            continue
        if isinstance(node, ast.Import):
            modules = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            modules = [node.module]
        else:
            return
        tops = [module.partition(".")[0] for module in modules]
        if any(local(top, folders) or any((f / top).is_dir() for f in folders) for top in tops):
            if depth and (own := local(tops[0], folders)):
                yield from _leading(own, folders, depth - 1)
            return
        if not _LOADED.issuperset(tops):
            yield ast.unparse(node)


def local(module: str, folders: list[Path]) -> Path | None:
    path = module.replace(".", "/")
    files = (folder / name for folder in folders for name in (f"{path}/__init__.py", f"{path}.py"))
    return next((file for file in files if file.is_file()), None)
