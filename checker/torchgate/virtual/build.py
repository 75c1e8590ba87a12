"""Compiles the plugin from the sources that the package ships."""

from __future__ import annotations

import hashlib
import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from torchgate.virtual.errors import VirtualTpuError

SOURCES = Path(__file__).with_name("plugin")
FLAGS = ("-std=c++17", "-O1", "-shared", "-fPIC", "-pthread", "-fvisibility=hidden")
INSTALL = "Install one (on Debian or Ubuntu: apt-get install g++), or name yours in CXX."


def plugin(folder: Path) -> Path:
    """The built plugin in `folder`. Only the first call for these sources and compiler builds."""
    import fcntl  # absent on Windows, where the rest of torchgate still has to import

    compiler = _compiler()
    sources = _digest(*(path.read_bytes() for path in _files("*.cc") + _files("*.h")))
    # The target is part of the key because a cache may be restored on another kind of machine.
    described = (_run([*compiler, question]) for question in ("--version", "-dumpmachine"))
    key = _digest(*(part.encode() for part in (sources, *compiler, *FLAGS, *described)))
    built = folder.absolute() / f"plugin-{key[:16]}.so"
    if built.exists():
        return built
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with open(folder / "plugin.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not built.exists():
                _build(compiler, sources, built)
    except OSError as error:
        raise VirtualTpuError(
            f"the virtual TPU's plugin cannot be written to {folder}: {error.strerror}",
            "Choose a cache folder that you can write to.",
        ) from error
    return built


def _build(compiler: list[str], sources: str, built: Path) -> None:
    # As one unit, the standard headers are read once, which is most of the work.
    unit = "".join(f'#include "{path.name}"\n' for path in _files("*.cc"))
    with tempfile.TemporaryDirectory(dir=built.parent) as drafts:
        draft = Path(drafts, built.name)
        options = [*FLAGS, f'-DTORCHGATE_SOURCES="{sources}"', "-iquote", str(SOURCES)]
        _run([*compiler, *options, "-x", "c++", "-", "-o", str(draft), "-ldl"], unit, drafts)
        draft.replace(built)


def _compiler() -> list[str]:
    name, *options = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    found = shutil.which(name)
    if not found:
        raise VirtualTpuError(
            f"the virtual TPU needs a C++ compiler, and {name} is missing", INSTALL
        )
    return [os.path.abspath(found), *options]


def _run(command: list[str], text: str = "", folder: str | None = None) -> str:
    done = subprocess.run(command, input=text, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise VirtualTpuError(
            f"{command[0]} could not build the virtual TPU's plugin: {done.stderr.strip()[:2000]}",
            f"It needs a compiler for C++17. {INSTALL}",
        )
    return done.stdout


def _files(pattern: str) -> list[Path]:
    return sorted(SOURCES.glob(pattern))


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()
