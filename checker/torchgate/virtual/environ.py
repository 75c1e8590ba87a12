"""Points a front end at the virtual TPU.

Put `settings.BEFORE_IMPORT` in the environment first. All else may wait for a forked
child, as long as no device has been touched: add `variables(...)` to the environment there, and
call `attach(...)`.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from torchgate.virtual import build, chips, libtpu
from torchgate.virtual.chips import Slice
from torchgate.virtual.errors import VirtualTpuError
from torchgate.virtual.journal import Journal
from torchgate.virtual.libtpu import FrontEnd

_TORCHTPU_NAMES = {"tpu7x": "v7"}


def variables(front_end: FrontEnd, slice: Slice, cache: Path, scratch: Path) -> dict[str, str]:
    """The whole environment for one slice. Builds the plugin if `cache` does not hold it yet.

    Compiled programs are kept in `cache`, and libtpu's logs go to `scratch`.
    """
    library = libtpu.find(front_end, slice)
    plugin = build.plugin(cache)
    programs, logs = _folder(cache / "programs"), _folder(scratch / "tpu-logs")
    # TorchTPU gives each device a process of its own, so this one sees only the first.
    devices = slice.devices if front_end == "xla" else 1
    larger = chips.roomier(slice)
    settings = {
        "TPU_SKIP_MDS_QUERY": "1",
        "TPU_LIBRARY_PATH": str(plugin),
        "TORCHGATE_TPU_LIBTPU": str(library.path),
        "TORCHGATE_TPU_TOPOLOGY": _topology(slice),
        "TORCHGATE_TPU_LARGER_TOPOLOGY": _topology(larger) if larger else "",
        "TORCHGATE_TPU_DEVICES": str(devices),
        "TORCHGATE_TPU_CAPACITY": str(slice.capacity),
        "TORCHGATE_TPU_CACHE": programs,
        # What a TPU host would learn from the metadata server.
        "TPU_ACCELERATOR_TYPE": slice.cloud_name,
        "TPU_WORKER_HOSTNAMES": "localhost",
        "TPU_WORKER_ID": "0",
        "TPU_LOG_DIR": logs,
        "ENABLE_RUNTIME_UPTIME_TELEMETRY": "0",
        # libtpu otherwise takes a lock for the whole machine, as if it held the chips.
        "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
        "JAX_PLATFORMS": "tpu",
        # A Pallas kernel would otherwise hold its callers' paths and lines, and miss the cache.
        "JAX_TRACEBACK_IN_LOCATIONS_LIMIT": "0",
    }
    if front_end == "xla":
        settings["PJRT_DEVICE"] = "TPU"
    return settings


def attach(front_end: FrontEnd, slice: Slice) -> Journal:
    """Tell the front end that the chips are there. Starts no runtime, so SPMD stays open."""
    if front_end == "xla":
        _attach_xla(slice)
    else:
        _attach_torchtpu(slice)
    return Journal(Path(os.environ["TPU_LIBRARY_PATH"]), slice.capacity)


@contextmanager
def without_compiling() -> Iterator[None]:
    """Inside, a graph that the cache lacks gets a stand-in with the right results' shapes."""
    os.environ["TORCHGATE_TPU_STAND_IN"] = "1"
    try:
        yield
    finally:
        del os.environ["TORCHGATE_TPU_STAND_IN"]


def _attach_xla(slice: Slice) -> None:
    import torch_xla
    from torch_xla._internal import tpu

    # torch_xla only chooses its compiler flags once it has found chips on the PCI bus.
    tpu.num_available_chips = lambda: slice.chips
    torch_xla._setup_default_env()


def _attach_torchtpu(slice: Slice) -> None:
    import torch._functorch.config
    from torch_tpu import _loader
    from torch_tpu._internal import execution_mode
    from torch_tpu._internal.utils import hardware

    name = _TORCHTPU_NAMES.get(slice.generation, slice.generation)
    hardware._scan_pci_tpus = lambda: (1, {1: "1,1,1"})
    hardware.get_tpu_device_name = lambda: f"TPU {name}"
    _loader.load()
    # torch's own cache on disk would return a program with the lines of an earlier run.
    torch._functorch.config.enable_autograd_cache = False
    # The same programs run either way. Without waiting for each, they run on another thread, and
    # the journal depends on how the threads interleave.
    modes = execution_mode.EagerMode
    if execution_mode.eager_mode == modes.DEFER_NEVER:
        execution_mode.eager_mode = modes.DEFER_NEVER_AND_LAUNCH_BLOCKING


def _topology(slice: Slice) -> str:
    host = "1,1,1" if slice.chips == 1 else "2,2,1"
    # The two cores of these chips act as one device.
    configuration = "megacore" if slice.generation in ("v4", "v5p") else "default"
    return f"{slice.generation}:{slice.topology} {host} {configuration}"


def _folder(path: Path) -> str:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise VirtualTpuError(
            f"{path} cannot be created: {error.strerror}", "Choose a folder that you can write to."
        ) from error
    return str(path.absolute())
