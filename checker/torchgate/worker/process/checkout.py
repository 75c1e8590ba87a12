"""Makes one checkout importable, and proves that nothing came from the other one."""

from __future__ import annotations

import ast
import faulthandler
import importlib
import json
import os
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any
from urllib.parse import unquote, urlparse

from torchgate.model import syntax
from torchgate.model.messages import Enter, Variables
from torchgate.model.paths import inside
from torchgate.sandbox import refusals, uploads
from torchgate.worker.errors import UserError
from torchgate.worker.lines import executed, frames
from torchgate.worker.process import environment

_entered: Enter | None = None


class SourceLoader(SourceFileLoader):
    """Ignores bytecode, which misses an edit that keeps a file's size within one second."""

    def get_code(self, fullname: str) -> Any:
        return compile(parse(self.path), self.path, "exec", dont_inherit=True)


class Finder:
    """Sends imports that would resolve into another checkout to the same place in this one."""

    def __init__(self, checkout: Enter) -> None:
        self.top = checkout.top
        self.other = checkout.other
        self.original = checkout.original

    def moved(self, path: str, from_original: bool = True) -> str:
        for other in filter(None, (self.other, self.original * from_original)):
            if frames.in_checkout(path, other) and not inside(path, self.top):
                inner = os.path.relpath(os.path.realpath(path), other)
                return os.path.normpath(os.path.join(self.top, inner))
        return path

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] == "torchgate":
            return None
        finders = (
            each for each in sys.meta_path if each is not self and hasattr(each, "find_spec")
        )
        spec = next(filter(None, (each.find_spec(name, path, target) for each in finders)), None)
        if spec is None:
            return None
        # A package that was imported from the original, as torch itself may be, stays there.
        move = partial(self.moved, from_original=path is None)
        if spec.has_location and spec.origin and (moved := move(spec.origin)) != spec.origin:
            folder = os.path.dirname(moved)
            is_package = spec.submodule_search_locations is not None
            spec = PathFinder.find_spec(name, [os.path.dirname(folder) if is_package else folder])
            if spec is None:
                raise ModuleNotFoundError(f"the base has no module {name!r}", name=name)
        elif any(move(each) != each for each in spec.submodule_search_locations or ()):
            folders = spec.submodule_search_locations or ()
            spec.submodule_search_locations = [move(each) for each in folders]
        if type(spec.loader) is SourceFileLoader and spec.origin and frames.is_user(spec.origin):
            spec.loader = SourceLoader(name, spec.origin)
        return spec


def entered() -> Enter:
    assert _entered
    return _entered


def scratch() -> str:
    """Empty before any checkout was entered."""
    return _entered.scratch if _entered else ""


def with_ranks(request: Any) -> Any:
    """A request for a workload, with the ranks that an earlier start of it has shown."""
    if not (_entered and _entered.ranks and hasattr(request, "workload")):
        return request
    ranks, local = _entered.ranks
    return replace(request, workload=replace(request.workload, ranks=ranks, local_ranks=local))


def own_copy(path: str) -> str:
    """For the base, its own version of a file in the head's checkout."""
    return Finder(entered()).moved(path)


def parse(path: str) -> ast.Module:
    """One of the user's files, as it is to run."""
    tree = syntax.parse(Path(path).read_bytes(), path)
    lines = [line for file, line in entered().skipped if file == frames.relative(path)]
    return uploads.Catching(lines).visit(tree) if lines else tree


def set_variables(variables: Variables) -> None:
    for name, value in variables:
        os.environ.pop(name, None)
        if value is not None:
            os.environ[name] = value


def enter(request: Enter) -> None:
    global _entered
    _entered, root = request, request.root
    os.chdir(root)
    os.environ["PWD"] = root
    set_variables(request.variables)
    if request.temporary:  # Sockets are made there, whose paths must be short.
        os.environ["TMPDIR"] = f"/proc/{os.getpid()}/fd/{os.open(request.temporary, os.O_RDONLY)}"
    if request.stacks:
        tempfile.tempdir = None
        log = os.open(request.stacks, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        faulthandler.register(refusals.STACK_SIGNAL, log, all_threads=False)
    frames.set_project(root, request.top)
    frames.set_original(request.original, request.top)
    executed.expect(request.watched, request.scratch)
    finder = Finder(request)
    sys.meta_path[:] = [finder, *(each for each in sys.meta_path if not isinstance(each, Finder))]
    source = [os.path.join(root, "src")]
    rest = [finder.moved(entry) for entry in sys.path]
    ordered = [root, *source, *rest] if request.src_first else [root, *rest, *source]
    sys.path[:] = dict.fromkeys(ordered)
    if "PYTHONPATH" in os.environ:
        entries = os.environ["PYTHONPATH"].split(os.pathsep)
        os.environ["PYTHONPATH"] = os.pathsep.join(map(finder.moved, entries))
    importlib.invalidate_caches()


def installed() -> dict[str, str]:
    return {name: file for name, file in environment.module_files() if not frames.is_user(file)}


def own_modules() -> tuple[str, ...]:
    return tuple(frames.relative(f) for _, f in environment.module_files() if frames.is_user(f))


def has_modules_in(top: str) -> bool:
    return any(frames.in_checkout(file, top) for _, file in environment.module_files())


def verify() -> None:
    """Refuse a base that ran any of the head's code."""
    finder = next((each for each in sys.meta_path if isinstance(each, Finder)), None)
    if finder is None or not finder.other:
        return
    for name, file in environment.module_files():
        if finder.moved(file, from_original=False) != file:
            raise UserError(f"it imported {name} from the head's checkout")
    for package in environment.packages():
        origin = _built_from(package)
        if origin and inside(origin, finder.other):
            raise UserError(
                f"it imported an installed copy of {package}, which was built from the head",
                f"Install {package} with `pip install -e`.",
            )


@cache
def _built_from(package: str) -> str:
    for distribution in metadata.distributions(name=package):
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        if origin.get("url", "").startswith("file:") and not origin.get("dir_info", {}).get(
            "editable"
        ):
            path = os.path.realpath(unquote(urlparse(origin["url"]).path))
            # A wheel of torch that merely lies in the checkout is not the project.
            return "" if package in environment.FRAMEWORKS and os.path.isfile(path) else path
    return ""
