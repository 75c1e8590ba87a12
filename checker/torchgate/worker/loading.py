"""Imports the frameworks and the workload files."""

from __future__ import annotations

import gc
import importlib
import importlib.util
import os
import random
import sys
from dataclasses import replace
from pathlib import Path

from torchgate.model.messages import Load, Loaded, Preload, PreloadLibraries
from torchgate.model.workload import Workload
from torchgate.worker import checkout, environment, frames, frameworks, registry, spawned
from torchgate.worker.frames import Refusal

# Whether forks could use no GPU even before the workload's file, as after importing torch_xla.
_poisoned = False


def preload(request: Preload) -> bool:
    global _poisoned
    frameworks.load("torch", "Install it: pip install torch")
    from torchgate.worker.backends import backend_class, forks_are_poisoned

    backend_class(request.device).preload()
    if request.probes:
        for module in ("torch._dynamo", "torch.utils.flop_counter", "torchgate.worker.passes"):
            if importlib.util.find_spec(module):
                importlib.import_module(module)
    _poisoned = forks_are_poisoned()
    own = checkout.has_modules_in(request.top)
    environment.mark_preloaded()
    gc.freeze()
    return own


def preload_libraries(request: PreloadLibraries) -> bool:
    from torchgate.worker.backends import forks_are_poisoned

    global _poisoned
    threads, own = _threads(), checkout.own_modules()
    os.environ |= request.variables
    for statement in request.statements:
        exec(statement, {})
    # Many libraries ask whether there is a GPU, which harms nothing where there is none.
    _poisoned |= forks_are_poisoned() and not sys.modules["torch"].accelerator.is_available()
    gc.freeze()
    return checkout.own_modules() == own and _can_fork(threads)


def load(request: Load) -> Loaded:
    """List a file's workloads, and say whether this process can still be forked."""
    threads = _threads()
    seed()
    definitions = _definitions(request.file)
    checkout.verify()
    environment.packages()  # Cached for the forks.
    gc.freeze()
    workloads = tuple(replace(each.workload, file=request.file) for each in definitions)
    return Loaded(workloads, _can_fork(threads))


def find(workload: Workload) -> registry.Definition:
    seed()
    importlib.invalidate_caches()
    if workload.script:
        from torchgate.worker import scripts

        return scripts.definition(workload)
    if workload.pytest:
        from torchgate.worker import pytest_step

        return pytest_step.definition(workload)
    if found := workload.closest(each.workload for each in _definitions(workload.file)):
        return next(each for each in _definitions(workload.file) if each.workload is found)
    raise Refusal(f"{workload.file} did not declare {workload.name} when imported again")


def seed() -> None:
    random.seed(0)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(0)
    # A forked process takes up a new seed lazily, without starting a device.
    sys.modules["torch"].manual_seed(0)


def _definitions(file: str) -> list[registry.Definition]:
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
        spec.loader.exec_module(module)
    return registry.declared.setdefault(path, [])


def _can_fork(threads_before: int) -> bool:
    from torchgate.worker.backends import forks_are_poisoned, holds_device

    unharmed = _threads() <= threads_before and not holds_device()
    return unharmed and (_poisoned or not forks_are_poisoned())


def _threads() -> int:
    return len(os.listdir("/proc/self/task"))
