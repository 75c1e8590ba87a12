"""Runs a script or a module as `python` would."""

from __future__ import annotations

import ast
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from torchgate.worker.errors import UserError
from torchgate.worker.lines import frames
from torchgate.worker.process import checkout
from torchgate.worker.torch_api.patching import calls_the_program

_DECORATOR = "_torchgate_step"
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class Program:
    def __init__(self, words: Sequence[str]) -> None:
        self.root = checkout.entered().root
        self.module = words[1] if words[0] == "-m" else ""
        self.file = "" if self.module else words[0]
        self.arguments = words[2 if self.module else 1 :]
        self.decorated: tuple[str, Callable[[Any], Any]] | None = None

    @property
    def names(self) -> set[str]:
        """What its own module may be called."""
        parts = Path(self.file or self.module.replace(".", "/")).with_suffix("").parts
        return {"__main__", *(".".join(parts[n:]) for n in range(len(parts)))}

    def decorate(self, name: str, decorator: Callable[[Any], Any]) -> None:
        """As if it were written above the script's own function of this qualified name."""
        self.decorated = name, decorator

    @calls_the_program
    def run(self) -> None:
        os.chdir(self.root)
        sys.argv[:] = [self.file or "-m", *self.arguments]
        spec = self._find_module() if self.module else None
        path = str(spec.origin) if spec else self._find_file()
        main = ModuleType("__main__")
        main.__file__, main.__spec__ = path, spec
        if spec:
            sys.argv[0], main.__package__ = path, spec.parent
        tree = checkout.parse(path)
        if self.decorated:
            setattr(main, _DECORATOR, self.decorated[1])
            self._mark(tree, self.decorated[0])
        sys.modules["__main__"] = main
        exec(compile(tree, path, "exec", dont_inherit=True), vars(main))

    def _find_file(self) -> str:
        path = checkout.own_copy(os.path.abspath(self.file))
        if os.path.isdir(path):
            path = os.path.join(path, "__main__.py")
        if not os.path.isfile(path):
            raise UserError(
                f"the script {self.file} does not exist",
                "Give its path from the folder in which torchgate runs.",
            )
        folder = os.path.dirname(os.path.realpath(path))
        sys.path.insert(0, folder)
        frames.add_folder(folder)
        return path

    def _find_module(self) -> ModuleSpec:
        try:
            spec = importlib.util.find_spec(self.module)
            if spec and spec.submodule_search_locations is not None:
                spec = importlib.util.find_spec(f"{self.module}.__main__")
        except ModuleNotFoundError as error:
            if not f"{self.module}.".startswith(f"{error.name}."):
                raise
            spec = None
        if spec is None or not spec.has_location:
            raise UserError(f"there is no module {self.module} to run")
        return spec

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


def _functions(
    node: ast.AST, prefix: str
) -> Iterator[tuple[ast.FunctionDef | ast.AsyncFunctionDef, str]]:
    for child in ast.iter_child_nodes(node):
        named = isinstance(child, (*_FUNCTIONS, ast.ClassDef))
        name = f"{prefix}{child.name}" if named else ""  # type: ignore[attr-defined]
        if isinstance(child, _FUNCTIONS):
            yield child, name
        yield from _functions(child, f"{name}." if named else prefix)
