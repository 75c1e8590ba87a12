"""What a workflow must install for a script: what it imports, at the versions that are here."""

from __future__ import annotations

import json
import re
import subprocess
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from torchgate.measure.repo import script_imports
from torchgate.model.errors import InputError

_ASK = """
import importlib.metadata as m, json, platform
found = {d.name: [d.version, json.loads(d.read_text("direct_url.json") or "{}")]
         for d in reversed(list(m.distributions())) if d.name}
print(json.dumps([platform.python_version_tuple()[:2], m.packages_distributions(), found]))
"""
_LEFT_OUT = {"torchgate", "pip"}


@dataclass(frozen=True)
class Installation:
    # Such as 3.12.
    python: str
    # The distributions that hold each top-level module.
    holders: dict[str, list[str]]
    # Each distribution's version, and where it came from if not from an index.
    distributions: dict[str, tuple[str, dict[str, object]]]

    @staticmethod
    def of(python: str) -> Installation:
        try:
            done = subprocess.run([python, "-c", _ASK], capture_output=True, text=True, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise InputError(f"{python} could not list its packages: {error}") from None
        version, holders, distributions = json.loads(done.stdout.splitlines()[-1])
        return Installation(".".join(version), holders, distributions)

    def lacks(self, root: Path, words: Sequence[str]) -> list[str]:
        """An import's name need not be a package's, so these are left for the user to add."""
        needed = {top for top, guarded in script_imports.packages(root, words) if not guarded}
        return sorted(needed - {*self.holders, *sys.stdlib_module_names, "torchgate"})

    def needed(
        self, modules: Collection[str], loaded: Collection[str]
    ) -> tuple[list[str], list[str]]:
        """Pins for the holders of `modules` and for the distributions that a run `loaded`.

        The second list has those that came from no index, where their name may be a stranger's.
        """
        names = {*(name for top in modules for name in self.holders.get(top, ()) if name), *loaded}
        wanted, pins, others = set(map(_normalised, names)) - _LEFT_OUT, [], []
        for name in sorted(self.distributions, key=_normalised):
            version, source = self.distributions[name]
            if _normalised(name) not in wanted:
                continue
            if source.keys() & {"dir_info", "vcs_info"}:
                others.append(name)
            else:  # A local label, as in 2.9.0+cpu, names a build that the default index lacks.
                pins.append(f"{name}=={version.partition('+')[0]}")
        return pins, others


def _normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
