"""Imports the frameworks and the workload files."""

from __future__ import annotations

import gc
import importlib
import importlib.util
import os
import random
import sys
from dataclasses import asdict, replace
from pathlib import Path

from torchgate.model.workload import Workload
from torchgate.worker import checkout, environment, frames, registry
from torchgate.worker.channel import Message
from torchgate.worker.frames import Refusal

INSTALL_XLA = "Install a matching pair: pip install torch==2.9.0 torch_xla==2.9.0"


def preload(package: str, top: str, probes: bool) -> Message:
    """Import a framework for all later forks, and say whether `top` holds any of its code."""
    try:
        importlib.import_module(package)
    except (ImportError, OSError) as error:
        raise _unusable(package, error) from error
    if package == "torch_xla":
        # A persistent compile cache would hide compiles.
        runtime = importlib.import_module("torch_xla.runtime")
        runtime.initialize_cache = lambda *_, **__: None  # type: ignore[attr-defined]
    if probes:
        for module in ("torch._dynamo", "torch.utils.flop_counter", "torchgate.worker.passes"):
            if importlib.util.find_spec(module):
                importlib.import_module(module)
    own = checkout.has_modules_in(top)
    environment.mark_preloaded()
    gc.freeze()
    return {"own": own}


def _unusable(package: str, error: Exception) -> Refusal:
    if isinstance(error, ModuleNotFoundError) and error.name == package:
        remedy = INSTALL_XLA if package == "torch_xla" else "Install it: pip install torch"
        return Refusal(
            f"{package} is not installed in {sys.executable}",
            f"{remedy}, or name another Python with --python.",
        )
    if "libpython" in str(error):
        return Refusal(
            f"{package} needs Python's shared library: {error}",
            "Install libpython for this Python, or add its folder to LD_LIBRARY_PATH.",
        )
    if package == "torch_xla":
        return Refusal(
            f"torch_xla does not load beside torch {sys.modules['torch'].__version__}: {error}",
            f"{INSTALL_XLA}.",
        )
    return Refusal(f"{package} does not load: {error}", f"Reinstall {package}.")


def load(file: str) -> Message:
    """List a file's workloads, and say whether this process can still be forked."""
    threads = _threads()
    seed()
    definitions = _definitions(file)
    checkout.verify()
    environment.packages()  # Cached for the forks.
    gc.freeze()
    return {
        "workloads": [asdict(replace(each.workload, file=file)) for each in definitions],
        "forkable": _threads() <= threads and not _holds_device(),
    }


def find(workload: Workload) -> registry.Definition:
    seed()
    if workload.pytest:
        from torchgate.worker import pytest_step

        return pytest_step.definition(workload)
    for definition in _definitions(workload.file):
        if (definition.workload.name, definition.workload.device) == (
            workload.name,
            workload.device,
        ):
            return definition
    raise Refusal(f"{workload.file} did not declare {workload.name} when imported again")


def seed() -> None:
    random.seed(0)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(0)
    # A forked process takes up a new seed lazily, without starting a device.
    sys.modules["torch"].manual_seed(0)


def _definitions(file: str) -> list[registry.Definition]:
    path = os.path.abspath(file)
    if path not in registry.declared:
        folder = os.path.dirname(path)
        sys.path.append(folder)
        frames.add_folder(os.path.realpath(folder))
        parts = Path(file).with_suffix("").parts
        name = ".".join(parts)
        if not all(map(str.isidentifier, parts)) or parts[0] in sys.modules:
            name = "_".join(("torchgate_workload", *parts)).replace(".", "_")
        loader = checkout.SourceLoader(name, path)
        spec = importlib.util.spec_from_file_location(name, path, loader=loader)
        assert spec
        # Dynamo imports a compiled function's module by name.
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        loader.exec_module(module)
    return registry.declared.setdefault(path, [])


def _threads() -> int:
    return len(os.listdir("/proc/self/task"))


def _holds_device() -> bool:
    xla = sys.modules.get("torch_xla")
    if xla and xla._XLAC._xla_runtime_is_initialized():
        return True
    return bool(sys.modules["torch"].cuda.is_initialized())
