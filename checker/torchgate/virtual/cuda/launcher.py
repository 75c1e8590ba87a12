"""Builds the virtual GPU for one Python's torch, and gives the variables that put it in place."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from torchgate.model.chips import Chip
from torchgate.virtual import building
from torchgate.virtual.building import BuildError
from torchgate.virtual.cuda import calls, records

NATIVE = Path(__file__).with_name("native")
_WITH_WORKSPACES = "cusolverDn.h", "cusparse.h"
_HEADERS = (
    *("cuda_runtime_api.h", "cuda.h", "crt/host_defines.h"),
    *("cublasLt.h", "cufftXt.h", "cudnn.h", "nccl.h"),
    *_WITH_WORKSPACES,
)
_OTHER_NAMES = ("libcuda.so", "libnvidia-ml.so.1")
_INSTALL = "Install a CUDA build, as `pip install torch` gives on x86-64 Linux. It needs no GPU."


@dataclass(frozen=True)
class _Installation:
    torch: Path
    version: str
    includes: tuple[Path, ...]
    libraries: tuple[Path, ...]

    def header(self, name: str) -> str:
        return next(e / name for e in self.includes if (e / name).exists()).read_text("latin-1")


def preloading(
    python: Sequence[str], environ: Mapping[str, str], root: Path, scratch: str
) -> dict[str, str]:
    """The variables under which this Python finds the stand-in wherever it looks for a GPU."""
    found = _installation(python, environ, root)
    sources = [*sorted(NATIVE.iterdir()), *sorted(NATIVE.parent.glob("*.py"))]
    # The hooks are linked to torch by name, so another copy of one build can share them.
    inputs = [found.version, *(f"{each.name} {each.stat().st_size}" for each in found.libraries)]
    folder = building.cached(
        "cuda",
        [*map(str.encode, inputs), *(each.read_bytes() for each in sources)],
        partial(_build, found, environ),
        [
            place
            for place in (building.cache_folder(environ), Path(scratch))
            if ":" not in str(place)
        ],
    )

    def first(name: str, value: object) -> str:
        return ":".join(filter(None, (str(value), environ.get(name))))

    return {
        records.FOLDER_VARIABLE: str(folder),
        # By name, since LD_PRELOAD cannot hold a path with a space.
        "LD_PRELOAD": first("LD_PRELOAD", records.DRIVER),
        "LD_LIBRARY_PATH": first("LD_LIBRARY_PATH", folder),
        "TRITON_LIBCUDA_PATH": str(folder),
        # Asking whether there is a GPU then leaves the process free to fork.
        "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
    }


def describing(chip: Chip, count: int) -> dict[str, str]:
    """The variables that say which GPUs it stands in for. They may be set after torch's import."""
    sizes = chip.memory, chip.capacity(count > 1), chip.cache, chip.bandwidth
    numbers = (*chip.capability, chip.multiprocessors, *sizes)
    return {
        records.CHIP_VARIABLE: " ".join(map(str, (count, *numbers, chip.label))),
        "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(count))),
    }


def _installation(python: Sequence[str], environ: Mapping[str, str], root: Path) -> _Installation:
    places = building.packages(python, environ, root, ("torch", "nvidia", "triton"), _INSTALL)
    torch = root / next(iter(places["torch"]), "")
    if not (places["torch"] and (torch / "version.py").exists()):
        raise BuildError(f"torch is not installed in {python[0]}", _INSTALL)
    version = (torch / "version.py").read_text("utf-8")
    if not (torch / "lib/libtorch_cuda.so").exists():
        name = re.findall(r"__version__ = .(.+).", version)[0]
        raise BuildError(f"it needs a CUDA build of torch, and torch {name} is not one", _INSTALL)
    toolkits = [each for place in places["nvidia"] for each in sorted(Path(place).iterdir())]
    toolkits += [Path(place, "backends/nvidia") for place in places["triton"]]
    toolkits += [Path(environ[name]) for name in ("CUDA_HOME", "CONDA_PREFIX") if environ.get(name)]
    includes = []
    for header in _HEADERS:
        having = [each / "include" for each in toolkits if (each / "include" / header).exists()]
        if not having:
            raise BuildError(
                f"it is built against CUDA's header {header}, which was not found",
                "Install torch with pip, which brings CUDA's headers, or set CUDA_HOME.",
            )
        includes.append(having[0])
    # Triton's copy of the headers is of another version, and only fills the gaps.
    includes.sort(key=lambda each: toolkits.index(each.parent))
    libraries = {
        file.name: file
        for each in reversed(toolkits)
        for file in sorted(each.glob("lib*/lib*.so.*"))
        if calls.LIBRARIES.fullmatch(file.name)
    }
    return _Installation(torch, version, tuple(dict.fromkeys(includes)), tuple(libraries.values()))


def _build(found: _Installation, environ: Mapping[str, str], folder: Path) -> None:
    c, cxx = (building.compiler(variable, environ) for variable in ("CC", "CXX"))
    with tempfile.TemporaryDirectory() as work, ThreadPoolExecutor(1) as pool:
        run = partial(building.run, environ=environ, folder=Path(work))
        Path(work, "kinds.h").write_text(records.header())
        # These need a header that is in no wheel, and only C++ uses their types.
        for name in ("fp16", "bf16", "fp8"):
            Path(work, f"cuda_{name}.h").touch()
        flags = ["-fPIC", "-w", f"-I{work}", f"-I{NATIVE}", *(f"-I{e}" for e in found.includes)]
        torch = [f"-I{found.torch / 'include'}", "-std=c++20"]
        hooks = pool.submit(run, [*cxx, *flags, *torch, "-O2", "-c", NATIVE / "ops.cc"])
        exported = run(["nm", "--dynamic", "--defined-only", *found.libraries])
        declared = re.findall(r"\b(cu[A-Z]\w+)(?:\(|\)?$)", found.header("cuda.h"), re.M)
        names = {*re.findall(r" [TW] (\w+)", exported), *declared}
        headers = "".join(map(found.header, _WITH_WORKSPACES))
        Path(work, "stubs.c").write_text(
            calls.stubs(filter(calls.FUNCTIONS.fullmatch, names), headers)
        )
        run([*c, *flags, "-c", "stubs.c"])
        library = ["-shared", f"-Wl,-soname,{records.DRIVER}", "-o", folder / records.DRIVER]
        run([*c, *flags, "-O1", *NATIVE.glob("*.c"), "stubs.o", *library, "-ldl", "-pthread"])
        hooks.result()
        linked = [f"-L{found.torch / 'lib'}", "-lc10", "-lc10_cuda", "-ltorch_cpu"]
        run([*cxx, "-shared", "ops.o", *linked, "-o", folder / records.HOOKS])
    for name in _OTHER_NAMES:
        (folder / name).symlink_to(records.DRIVER)
