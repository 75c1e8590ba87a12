"""Lets a process that multiprocessing spawns import what its parent did, to unpickle a Dataset."""

from __future__ import annotations

import importlib.util
import json
import operator
import os
import runpy
import sys
from collections.abc import Callable
from dataclasses import replace
from importlib.machinery import ModuleSpec

from torchgate.model.messages import Enter
from torchgate.worker.process import checkout

_VARIABLE = "TORCHGATE_SPAWNED"
# Each workload file, by the name of its module.
_files: dict[str, str] = {}


def make_importable(name: str, path: str) -> ModuleSpec:
    _files[name] = path
    os.environ[_VARIABLE] = json.dumps([vars(checkout.entered()), _files])
    return _spec(name)


def resume() -> None:
    """In the spawned process, which has its parent's `sys.path` and folder already."""
    if _VARIABLE in os.environ:
        entered, files = json.loads(os.environ[_VARIABLE])
        _files.update(files)
        folder, path = os.getcwd(), sys.path[:]
        checkout.enter(replace(Enter(**entered), variables=(), temporary=""))
        os.chdir(folder)
        sys.path[:] = path
        sys.meta_path.insert(0, _Finder())


class WithTorchgate:
    """A function of torchgate's that a spawned process can unpickle, whatever its main file is."""

    def __init__(self, function: Callable[..., object]) -> None:
        self.function = function

    def __call__(self, *arguments: object, **keywords: object) -> object:
        return self.function(*arguments, **keywords)

    def __reduce__(self) -> tuple[object, ...]:
        return operator.getitem, ((_Boot(), self.function), 1)


class _Boot:
    def __reduce__(self) -> tuple[object, ...]:
        boot = os.path.join(os.path.dirname(__file__), "boot.py")
        return runpy.run_path, (boot, None, "__mp_main__")


class _Finder:
    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return _spec(name) if name in _files else None


def _spec(name: str) -> ModuleSpec:
    loader = checkout.SourceLoader(name, _files[name])
    spec = importlib.util.spec_from_file_location(name, _files[name], loader=loader)
    assert spec
    return spec
