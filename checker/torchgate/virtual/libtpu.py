"""Finds the running Python's libtpu, without loading it, and checks that it can do the job."""

from __future__ import annotations

import re
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Literal

from torchgate.virtual.chips import Slice
from torchgate.virtual.errors import VirtualTpuError

FrontEnd = Literal["xla", "tpu"]


@dataclass(frozen=True)
class Libtpu:
    path: Path
    version: str


@dataclass(frozen=True)
class _Needs:
    package: str
    tested: str
    oldest: tuple[int, ...]
    too_new: tuple[int, ...] | None


_FOR_TORCHTPU = (0, 0, 50)
_NEEDS: dict[FrontEnd, _Needs] = {
    # torch_xla 2.9 pins libtpu 0.0.21, which cannot read the Pallas kernels of the jax that it
    # also pins. It cannot parse large programs from the releases that TorchTPU needs.
    "xla": _Needs("torch_xla", "0.0.24", (0, 0, 24), _FOR_TORCHTPU),
    "tpu": _Needs("torch-tpu", "0.0.55", _FOR_TORCHTPU, None),
}


def find(front_end: FrontEnd, slice: Slice) -> Libtpu:
    needs = _NEEDS[front_end]
    _installed(needs.package, f"pip install {needs.package}")
    fix = f"pip install libtpu=={needs.tested}"
    installed = _installed("libtpu", fix)
    version = installed.version
    release = tuple(map(int, re.findall(r"\d+", version)[:3]))
    if release < needs.oldest or (needs.too_new and release >= needs.too_new):
        raise VirtualTpuError(
            f"the virtual TPU cannot run {needs.package} with libtpu {version}", f"Run: {fix}"
        )
    if slice.generation == "tpu7x" and release < _FOR_TORCHTPU:
        raise VirtualTpuError(
            f"{slice.name} needs a newer libtpu than {needs.package} can use",
            'Compile for another type, or use TorchTPU with device="tpu".',
        )
    path = Path(str(installed.locate_file("libtpu/libtpu.so")))
    if not path.is_file():
        raise VirtualTpuError(f"{path} is missing", f"Run: {fix} --force-reinstall")
    return Libtpu(path, version)


def _installed(package: str, fix: str) -> metadata.Distribution:
    try:
        return metadata.distribution(package)
    except metadata.PackageNotFoundError:
        raise VirtualTpuError(
            f"the virtual TPU needs {package}, which this Python does not have", f"Run: {fix}"
        ) from None
