"""Guesses from the project's code, without running it, which device it is written for."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from torchgate.measure.repo import project_files, script_imports

_FRONT_ENDS = {"torch_xla": "xla", "torch_tpu": "tpu"}
_IMPORT = re.compile(rb"^\s*(?:import|from)\s+(torch_xla|torch_tpu)\b", re.MULTILINE)
_NAMED = re.compile(r"(?:--?[\w.-]*(?:device|accelerator|backend)=|--)?(cpu|xla|tpu)(?::\d+)?")


def of_project(root: Path) -> str:
    for path in project_files.files(root):
        if path.endswith(".py") and (found := _IMPORT.search(_read(Path(path)))):
            return _FRONT_ENDS[found[1].decode()]
    return "cpu"


def of_script(root: Path, words: Sequence[str]) -> str:
    """An argument that names a device counts first, and then an import that no `if` guards."""
    found = script_imports.packages(root, words)
    imports = [(_FRONT_ENDS[top], guarded) for top, guarded in found if top in _FRONT_ENDS]
    named = [match[1] for word in words[1:] if (match := _NAMED.fullmatch(word))]
    if not named:
        return next((device for device, guarded in imports if not guarded), "cpu")
    # Libraries on top of torch_xla call its device "tpu" too.
    return "xla" if named[-1] == "tpu" and "tpu" not in dict(imports) else named[-1]


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError:
        return b""
