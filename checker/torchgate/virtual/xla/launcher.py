"""Builds the virtual TPU for one Python, and gives the variables that put it in place."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from torchgate.model import hlo
from torchgate.model.chips import Chip
from torchgate.virtual import building
from torchgate.virtual.building import BuildError
from torchgate.virtual.xla import settings

NATIVE = Path(__file__).with_name("native")
VERSION = "0.0.1"
PACKAGES = f"xla-cpu-pjrt=={VERSION} protobuf"
_INSTALL = f"Install torchgate's extra `virtual-tpu`, or `pip install {PACKAGES}` beside torch_xla."
_PLUGIN = "virtual_tpu.so"


def variables(
    chip: Chip,
    python: Sequence[str],
    boot: str,
    environ: Mapping[str, str],
    root: Path,
    scratch: str,
) -> dict[str, str]:
    """They must be set before torch_xla is imported. `boot` is the file that starts a worker."""
    assert chip.tpu
    package, cache = _package(python, environ, root), building.cache_folder(environ)
    sources = [*sorted(NATIVE.iterdir()), *sorted(NATIVE.parent.glob("*.py")), Path(hlo.__file__)]
    folder = building.cached(
        "xla",
        [each.read_bytes() for each in sources],
        partial(_build, package, environ),
        [cache, Path(scratch)],
    )
    building.prune(programs := cache / "programs")
    found = settings.Settings(
        str(folder / _PLUGIN),
        str(package / "xla_cpu_pjrt.so"),
        str(programs),
        scratch,
        chip.tpu.chips,
    )
    sides = (*chip.tpu.topology, 1)[:3]
    return {
        settings.VARIABLE: str(found),
        settings.SLICE_VARIABLE: " ".join(
            map(str, (*sides, chip.tpu.slices, chip.memory, chip.label))
        ),
        settings.COMPILER_VARIABLE: shlex.join(("exec", *python, boot, settings.COMPILER_ARGUMENT)),
        "PJRT_DEVICE": "TPU",
        "TPU_LIBRARY_PATH": found.plugin,
        # torch_xla would warn that the plugin has no profiler.
        "TF_CPP_MIN_LOG_LEVEL": "2",
        # What a TPU host would learn from the metadata server.
        "TPU_SKIP_MDS_QUERY": "1",
        "TPU_ACCELERATOR_TYPE": chip.tpu.accelerator_type,
        "TPU_WORKER_HOSTNAMES": "localhost",
        "TPU_WORKER_ID": "0",
        "TPU_HOST_BOUNDS": "1,1,1",
        "TPU_CHIPS_PER_HOST_BOUNDS": ",".join(map(str, sides)),
        # JAX only traces Pallas kernels. One that held its callers' lines would miss the cache.
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": str(chip.tpu.chips),
        "JAX_TRACEBACK_IN_LOCATIONS_LIMIT": "0",
    }


def _package(python: Sequence[str], environ: Mapping[str, str], root: Path) -> Path:
    places = building.packages(python, environ, root, ("xla_plugins", "google"), _INSTALL)
    folders = [Path(each, "xla_cpu_pjrt") for each in places["xla_plugins"]]
    package = next((each for each in folders if (each / "xla_cpu_pjrt.so").exists()), None)
    if package is None:
        raise BuildError(f"xla-cpu-pjrt is not installed in {python[0]}", _INSTALL)
    if not any(package.parents[1].glob(f"xla_cpu_pjrt-{VERSION}.dist-info")):
        raise BuildError(
            f"{python[0]} has another version of xla-cpu-pjrt than {VERSION}", _INSTALL
        )
    if not any(Path(each, "protobuf").is_dir() for each in places["google"]):
        raise BuildError(f"protobuf is not installed in {python[0]}", _INSTALL)
    return package


def _build(package: Path, environ: Mapping[str, str], folder: Path) -> None:
    flags = "-std=c++17", "-O1", "-w", "-fPIC", "-shared", "-pthread", f"-I{package / 'include'}"
    command = *building.compiler("CXX", environ), *flags, *sorted(NATIVE.glob("*.cc"))
    building.run([*command, "-o", _PLUGIN], environ, folder)
