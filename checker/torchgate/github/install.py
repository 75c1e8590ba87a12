"""Installs the Action's checker: `python -I install.py locate`, and then `install`.

It runs before anything is installed, so it uses the standard library only. Wheels are what is
cached, since each is checked against its pinned hash whenever it is installed.
"""

from __future__ import annotations

import hashlib
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
PINS = PACKAGE.parents[1] / "requirements" / "checker.txt"
_PINNED = ("--quiet", "--require-hashes", "--only-binary=:all:", "--requirement", str(PINS))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def cache_key() -> str:
    """Names all that decides which wheels are needed."""
    python = sysconfig.get_config_var("SOABI"), platform.machine(), *platform.libc_ver()
    return "-".join(filter(None, ("torchgate-wheels", *python, _digest(PINS.read_bytes()))))


def install(home: Path, wheels: Path) -> bool:
    """Return whether the wheels had to be downloaded."""
    venv.create(home, clear=True, symlinks=True, with_pip=True)
    pip = [str(home / "bin/python"), "-I", "-m", "pip", "--disable-pip-version-check"]
    # The job's settings may name a mirror. Those meant for its own packages must not apply.
    download = [*pip, "download", *_PINNED, "--dest", str(wheels)]
    unpack = [*pip, "--isolated", "install", *_PINNED, "--no-index", "--find-links", str(wheels)]
    alone = os.environ | {"PIP_CONFIG_FILE": os.devnull}
    cached = (
        wheels.is_dir() and not subprocess.run(unpack, env=alone, capture_output=True).returncode
    )
    if not cached:
        shutil.rmtree(wheels, ignore_errors=True)
        subprocess.run(download, env=os.environ | {"PIP_CONSTRAINT": os.devnull}, check=True)
        subprocess.run(unpack, env=alone, check=True)
    # Copied, since building would run a build backend that is not pinned.
    packages = next(home.glob("lib/python*/site-packages"))
    shutil.copytree(PACKAGE, packages / "torchgate", ignore=shutil.ignore_patterns("__pycache__"))
    return not cached


def main(step: str) -> dict[str, object]:
    """Return the step's outputs."""
    temporary = Path(os.environ["RUNNER_TEMP"])
    key = cache_key()
    home = temporary / f"torchgate-{_digest(bytes(PACKAGE))}"
    done = home / "installed"
    if step == "locate":
        return {"python": sys.executable, "key": key, "wheels": temporary / key}
    downloaded = not done.exists() and install(home, temporary / key)
    done.touch()
    return {"checker": home / "bin/python", "downloaded": str(downloaded).lower()}


if __name__ == "__main__":
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit("torchgate needs Python 3.10 or later. Name one with the input `python`.")
    try:
        outputs = main(sys.argv[1])
    except subprocess.CalledProcessError:
        sys.exit("torchgate's pinned dependencies could not be installed")
    with open(os.environ["GITHUB_OUTPUT"], "a", encoding="utf-8") as file:
        file.writelines(f"{name}={value}\n" for name, value in outputs.items())
