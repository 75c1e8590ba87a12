"""Imports torch, or a package that adds a device to it, and says what to do if that fails."""

from __future__ import annotations

import importlib
import sys

from torchgate.worker.errors import UserError


def load(package: str, install: str) -> None:
    try:
        importlib.import_module(package)
    except (ImportError, OSError) as error:
        if isinstance(error, ModuleNotFoundError) and error.name == package:
            problem = f"{package} is not installed in {sys.executable}"
            raise UserError(problem, f"{install}, or name another Python with --python.") from error
        if "libpython" in str(error):
            raise UserError(
                f"{package} needs Python's shared library: {error}",
                "Install libpython for this Python, or add its folder to LD_LIBRARY_PATH.",
            ) from error
        torch = sys.modules.get("torch")
        beside = f" beside torch {torch.__version__}" if torch else ""
        raise UserError(f"{package} does not load{beside}: {error}", f"{install}.") from error
