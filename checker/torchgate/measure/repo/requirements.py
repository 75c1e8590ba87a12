"""What a workflow must install for a script: its imports, at the versions that are here."""

from __future__ import annotations

import json
import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from torchgate.measure.repo import script_imports
from torchgate.model.errors import InputError

# Packages that a library imports only when it needs them, and so does not require.
_COMPANIONS = {"transformers": "accelerate"}
_ASK = """
import importlib.metadata as m, json
names = m.packages_distributions()
print(json.dumps({top: {d: m.version(d) for d in set(names[top]) if d} for top in names}))
"""


def of_script(root: Path, words: Sequence[str], python: str, always: Sequence[str]) -> list[str]:
    """Arguments for `pip install`. A guarded import counts only if its package is installed."""
    installed = _installed(python)
    wanted = [(top, False) for top in always] + script_imports.packages(root, words)
    wanted += [(_COMPANIONS[top], True) for top, _ in wanted if top in _COMPANIONS]
    pins: list[str] = []
    for top, _ in wanted:
        if top not in sys.stdlib_module_names and top != "torchgate":
            # A local label, as in 2.9.0+cpu, names a build that the default index lacks.
            versions = sorted(installed.get(top, {}).items())
            pins += (f"{name}=={version.partition('+')[0]}" for name, version in versions)
    missing = [top for top in always if top not in installed]
    return list(dict.fromkeys([*missing, *pins]))


def not_installed(root: Path, words: Sequence[str], python: str) -> list[str]:
    """An import's name need not be a package's, so these are left for the user to add."""
    known = {*_installed(python), *sys.stdlib_module_names, "torchgate"}
    needed = {top for top, guarded in script_imports.packages(root, words) if not guarded}
    return sorted(needed - known)


@cache
def _installed(python: str) -> dict[str, dict[str, str]]:
    try:
        done = subprocess.run([python, "-c", _ASK], capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise InputError(f"{python} could not list its packages: {error}") from None
    return dict(json.loads(done.stdout.splitlines()[-1]))
