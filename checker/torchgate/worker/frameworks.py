"""Imports torch, or a package that adds a device to it, and says what to do if that fails."""

from __future__ import annotations

import importlib
import sys

from torchgate.worker.frames import Refusal


def load(package: str, install: str) -> None:
    try:
        importlib.import_module(package)
    except (ImportError, OSError) as error:
        if isinstance(error, ModuleNotFoundError) and error.name == package:
            problem = f"{package} is not installed in {sys.executable}"
            raise Refusal(problem, f"{install}, or name another Python with --python.") from error
        if "libpython" in str(error):
            raise Refusal(
                f"{package} needs Python's shared library: {error}",
                "Install libpython for this Python, or add its folder to LD_LIBRARY_PATH.",
            ) from error
        torch = sys.modules.get("torch")
        beside = f" beside torch {torch.__version__}" if torch else ""
        raise Refusal(f"{package} does not load{beside}: {error}", f"{install}.") from error
