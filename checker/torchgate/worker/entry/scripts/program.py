"""Runs a script, a module or an installed command in this process, as `python` would."""

from __future__ import annotations

import ast
import importlib.util
import os
import shutil
import sys
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from torchgate.model import scripts
from torchgate.worker.entry.scripts import shell
from torchgate.worker.errors import UserError
from torchgate.worker.lines import frames
from torchgate.worker.process import checkout
from torchgate.worker.torch_api.patching import calls_the_program

_DECORATOR = "_torchgate_step"
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class Program:
    """A launch line. Its launcher runs here too, and then runs the script here."""

    def __init__(self, words: Sequence[str]) -> None:
        self.running, self.script = words, scripts.launched(words)
        # Whether what is running is an installed command.
        self.is_command = False
        self.decorated: tuple[str, Callable[[Any], Any]] | None = None

    @property
    def names(self) -> set[str]:
        """What the script's own module may be called."""
        own = self.script[1].replace(".", "/") if self.script[0] == "-m" else self.script[0]
        parts = Path(own).with_suffix("").parts
        return {"__main__", *(".".join(parts[n:]) for n in range(len(parts)))}

    def decorate(self, name: str, decorator: Callable[[Any], Any]) -> None:
        """As if it were written above the script's own function of this qualified name."""
        self.decorated = name, decorator

    @calls_the_program
    def run(self, words: Sequence[str]) -> None:
        self.running = words
        sys.argv[:] = ["-m", *words[2:]] if words[0] == "-m" else words
        spec = _find_module(words[1]) if words[0] == "-m" else None
        if not spec and shell.is_script(words[0], _find_file(words[0])):
            return self.run(shell.launch_line([*map(_find_file, words[:1]), *words[1:]]))
        path = str(spec.origin) if spec else _find_file(words[0])
        self.is_command = not (spec or os.path.exists(words[0])) or _is_command(path)
        main = ModuleType("__main__")
        main.__file__, main.__spec__ = path, spec
        if spec:
            sys.argv[0], main.__package__ = path, spec.parent
        else:
            sys.path.insert(0, folder := os.path.dirname(os.path.realpath(path)))
            if not (self.is_command or frames.is_installed(path)):
                frames.add_folder(folder)
        tree = checkout.parse(path)
        if self.decorated and not scripts.is_launcher(words):
            setattr(main, _DECORATOR, self.decorated[1])
            self._mark(tree, self.decorated[0])
        sys.modules["__main__"] = main
        exec(compile(tree, path, "exec", dont_inherit=True), vars(main))

    def _mark(self, tree: ast.Module, wanted: str) -> None:
        functions = dict(_functions(tree, ""))
        found = [node for node, name in functions.items() if name == wanted] or [
            node for node, name in functions.items() if name.endswith(f".{wanted}")
        ]
        if not found:
            raise UserError(
                f"the script defines no function {wanted}",
                'Name the module that defines it, as in step="package.module:function".',
            )
        for node in found:
            first = (*node.decorator_list, node)[0]
            node.decorator_list.insert(
                0, ast.copy_location(ast.Name(_DECORATOR, ast.Load()), first)
            )


def _find_file(word: str) -> str:
    path = checkout.own_copy(os.path.abspath(word))
    if os.path.isdir(path):
        path = os.path.join(path, "__main__.py")
    if os.path.isfile(path):
        return path
    if "/" in word or word.endswith((".py", ".sh")):
        advice = "Give its path from the folder in which torchgate runs."
        raise UserError(f"the script {word} does not exist", advice)
    if found := shutil.which(word, path=sysconfig.get_path("scripts")) or shutil.which(word):
        return found
    advice = "Install its package, or name the Python that has it with --python."
    raise UserError(f"there is no script or command {word} for {sys.executable}", advice)


def _is_command(path: str) -> bool:
    return os.path.dirname(path) == sysconfig.get_path("scripts")


def _find_module(name: str) -> ModuleSpec:
    try:
        spec = importlib.util.find_spec(name)
        if spec and spec.submodule_search_locations is not None:
            spec = importlib.util.find_spec(f"{name}.__main__")
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        spec = None
    if spec is None or not spec.has_location:
        raise UserError(f"there is no module {name} to run")
    return spec


def _functions(
    node: ast.AST, prefix: str
) -> Iterator[tuple[ast.FunctionDef | ast.AsyncFunctionDef, str]]:
    for child in ast.iter_child_nodes(node):
        named = isinstance(child, (*_FUNCTIONS, ast.ClassDef))
        name = f"{prefix}{child.name}" if named else ""  # type: ignore[attr-defined]
        if isinstance(child, _FUNCTIONS):
            yield child, name
        yield from _functions(child, f"{name}." if named else prefix)
