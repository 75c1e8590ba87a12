"""Imports the frameworks and the workload files."""

from __future__ import annotations

import gc
import importlib
import importlib.util
import itertools
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from torchgate.model.messages import Load, Loaded, OpenDevice, Preload, PreloadLibraries
from torchgate.worker.entry import registry
from torchgate.worker.lines import executed, frames, live_tensors
from torchgate.worker.passes.seeding import seed
from torchgate.worker.process import checkout, environment, frameworks, spawned
from torchgate.worker.torch_api import names

# Whether forks could use no GPU even before the workload's file, as after importing torch_xla.
_poisoned = False


@contextmanager
def _frozen_afterwards() -> Iterator[None]:
    """Imports leave little garbage, and searching for it takes a fifth of their time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@_frozen_afterwards()
def preload(request: Preload) -> bool:
    global _poisoned
    os.environ |= request.variables
    frameworks.load("torch", "Install it: pip install torch")
    from torchgate.worker.backends import backend_class, forks_are_poisoned
    from torchgate.worker.simulate.gpu import native, values

    backend_class(request.device).preload()
    if request.probes:
        for module in (
            names.DYNAMO.module,
            names.FLOP_FORMULAS.module,
            "torchgate.worker.entry.requests",
        ):
            if importlib.util.find_spec(module):
                importlib.import_module(module)
    if native.is_loaded():
        values.install()
    _poisoned = forks_are_poisoned()
    own = checkout.has_modules_in(request.top)
    environment.mark_preloaded()
    return own


@_frozen_afterwards()
def preload_libraries(request: PreloadLibraries) -> bool:
    from torchgate.worker.backends import forks_are_poisoned

    global _poisoned
    threads, own = _threads(), checkout.own_modules()
    checkout.set_variables(request.variables)
    # The real temporary folder is out of bounds, and what a library keeps there serves each fork.
    tempfile.tempdir = checkout.scratch()
    for statement in itertools.takewhile(_is_installed, request.statements):
        exec(statement, {})
    tempfile.tempdir = None
    # Many libraries ask whether there is a GPU, which harms nothing where there is none.
    _poisoned |= forks_are_poisoned() and not sys.modules["torch"].accelerator.is_available()
    return checkout.own_modules() == own and _can_fork(threads)


def _is_installed(statement: str) -> bool:
    """Code on PYTHONPATH or in an editable install is the user's, and may do anything on import."""
    for module in re.findall(r"(?:^\w+|,) (\w+)", statement.partition(" import ")[0]):
        spec = importlib.util.find_spec(module)
        places = [spec.origin or "", *(spec.submodule_search_locations or ())] if spec else []
        if module not in sys.modules and not any(map(frames.is_installed, places)):
            return False
    return True


def load(request: Load) -> Loaded:
    """List a file's workloads, and say whether this process can still be forked."""
    threads = _threads()
    seed()
    definitions = definitions_in(request.file)
    checkout.verify()
    environment.packages()  # Cached for the forks.
    live_tensors.freeze()
    workloads = tuple(replace(each.workload, file=request.file) for each in definitions)
    return Loaded(workloads, _can_fork(threads))


def open_device(request: OpenDevice) -> str:
    """Start the device in a process that is then thrown away, to learn whether it works."""
    from torchgate.worker.backends import backend_class, backend_for

    try:
        backend = backend_for(request.device)
        sys.modules["torch"].zeros(1, device=backend.handle)
        return backend.platform
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:300]
        raise backend_class(request.device).cannot_open(request.device, cause) from error


def definitions_in(file: str) -> list[registry.Definition]:
    path = os.path.normpath(os.path.join(checkout.entered().root, file))
    if path not in registry.declared:
        importlib.invalidate_caches()
        folder = os.path.dirname(path)
        sys.path.append(folder)
        frames.add_folder(os.path.realpath(folder))
        parts = Path(file).with_suffix("").parts
        name = ".".join(parts)
        if not all(map(str.isidentifier, parts)) or parts[0] in sys.modules:
            name = "_".join(("torchgate_workload", *parts)).replace(".", "_")
        spec = spawned.make_importable(name, path)
        assert spec.loader
        # Dynamo imports a compiled function's module by name.
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        with executed.watching():
            spec.loader.exec_module(module)
    return registry.declared.setdefault(path, [])


def _can_fork(threads_before: int) -> bool:
    from torchgate.worker.backends import forks_are_poisoned, holds_device

    unharmed = _threads() <= threads_before and not holds_device()
    return unharmed and (_poisoned or not forks_are_poisoned())


def _threads() -> int:
    return len(os.listdir("/proc/self/task"))
