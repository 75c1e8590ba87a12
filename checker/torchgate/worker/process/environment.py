"""Describes the machine and the packages that a workload imported."""

from __future__ import annotations

import ast
import os
import platform
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from torchgate.model import syntax
from torchgate.model.snapshot import Environment
from torchgate.worker.lines import frames

FRAMEWORKS = ("torch", "torch_xla", "torch_tpu", "libtpu")
_preloaded: set[str] = set()


def mark_preloaded() -> None:
    """What is imported by now came with the framework, not with a workload."""
    _preloaded.update(sys.modules)
    packages()


def module_files() -> Iterator[tuple[str, str]]:
    """Every module but the frameworks' thousands of submodules."""
    for name, module in list(sys.modules.items()):
        if "." in name and name in _preloaded:
            continue
        # Lazy modules run code on attribute access, so the namespace is read directly.
        with suppress(AttributeError):
            file = object.__getattribute__(module, "__dict__").get("__file__")
            if isinstance(file, str) and os.path.isabs(file) and not file.startswith(frames.OWN):
                yield name, file


def packages(indirect: bool = True) -> dict[str, str]:
    """Versions of the frameworks, of what the user's code imports and of what that brought in."""
    tops = {name: file for name, file in module_files() if "." not in name}
    wanted = set(FRAMEWORKS) | (tops.keys() - _preloaded if indirect else set())
    for name, file in module_files():
        if name not in _preloaded and file.endswith(".py") and frames.is_user(file):
            wanted |= _imports(file)
    versions = {}
    for top in wanted & tops.keys():
        if frames.is_user(tops[top]):
            continue
        for name in _distributions().get(top, [top]):
            with suppress(metadata.PackageNotFoundError):
                versions[re.sub(r"[-.]", "_", name.lower())] = _version(name)
    return dict(sorted(versions.items()))


@cache
def _version(name: str) -> str:
    return metadata.version(name)


@cache
def _distributions() -> Mapping[str, list[str]]:
    return metadata.packages_distributions()


@cache
def _imports(file: str) -> set[str]:
    names = set()
    with suppress(OSError, SyntaxError):
        for node in ast.walk(syntax.parse(Path(file).read_bytes())):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names.add(node.module)
    return {name.partition(".")[0] for name in names}


def machine() -> str:
    """The CPU's name with its family and model, since virtual machines shorten the name."""
    cpuinfo = Path("/proc/cpuinfo")
    first = cpuinfo.read_text().partition("\n\n")[0] if cpuinfo.exists() else ""
    fields = dict(re.findall(r"^(.+?)\s*: (.*)$", first, re.MULTILINE))
    name = " ".join(fields.get("model name", platform.machine()).split())
    keys = ("cpu family", "model", "CPU implementer", "CPU part")
    model = "/".join(fields[key] for key in keys if key in fields)
    return f"{name} {model}".strip()


def describe(device: str, devices: int, indirect: bool = True) -> Environment:
    return Environment(
        machine=machine(),
        python=platform.python_version(),
        torch=str(sys.modules["torch"].__version__),
        device=device,
        devices=devices,
        packages=packages(indirect),
        xla_flags=os.environ.get("XLA_FLAGS", "").strip(),
    )
