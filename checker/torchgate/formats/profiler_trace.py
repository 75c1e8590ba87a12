"""Reads the Chrome trace that `torch.profiler` exports."""

from __future__ import annotations

import gzip
import math
import zlib
from io import BytesIO
from pathlib import Path
from typing import Any

import msgspec

from torchgate.formats import files
from torchgate.model.errors import FileError
from torchgate.model.profiled import Profiled, ProfiledKernel, ProfiledOp
from torchgate.model.units import amount

MAX_BYTES = 2048 * files.MIB
_GZIP = b"\x1f\x8b"
_OPS = ("cpu_op", "operator")
_FIELDS = ("input dims", "input strides", "input type", "concrete inputs")
_RECORD = "Export one with torch.profiler.profile(record_shapes=True), on a GPU."


class _Event(msgspec.Struct):
    name: str = ""
    cat: str = ""
    dur: float = 0
    # Most events are of Python's calls, and their arguments are never read.
    args: msgspec.Raw = msgspec.Raw(b"{}")

    def arguments(self) -> dict[str, Any]:
        """Releases of torch differ in their capitals."""
        return {k.lower(): v for k, v in msgspec.json.decode(self.args, type=dict).items()}


class _File(msgspec.Struct, rename="camel"):
    trace_events: list[_Event]
    device_properties: list[dict[str, Any]] = msgspec.field(default_factory=list)


def read(path: Path) -> Profiled:
    data = files.read(path, MAX_BYTES)
    try:
        data = gzip.open(BytesIO(data)).read(MAX_BYTES + 1) if data.startswith(_GZIP) else data  # noqa: SIM115
        if len(data) > MAX_BYTES:
            raise FileError(path, f"unpacks to more than the limit of {amount(MAX_BYTES, 'bytes')}")
        whole = msgspec.json.decode(data.removeprefix(b"\xef\xbb\xbf"), type=_File)
        ops = _ops(whole.trace_events)
    except (msgspec.DecodeError, EOFError, OSError, zlib.error, TypeError, ValueError) as error:
        raise FileError(path, f"is not a profiler's trace: {error}. {_RECORD}") from None
    if not any(each.shapes for each in ops):
        raise FileError(path, f"has {'no shapes' if ops else 'no kernels'}. {_RECORD}")
    return Profiled(next((str(each.get("name", "")) for each in whole.device_properties), ""), ops)


def _ops(events: list[_Event]) -> list[ProfiledOp]:
    """NCCL's kernels are left out, since they also wait for other ranks."""
    launched: dict[object, list[ProfiledKernel]] = {}
    for each in events:
        if each.cat.lower() == "kernel" and each.dur > 0 and not each.name.startswith("nccl"):
            own = each.arguments()
            blocks, threads = (int(math.prod(own.get(key, [0]))) for key in ("grid", "block"))
            kernel = ProfiledKernel(each.name, each.dur * 1e-6, blocks, blocks * threads)
            launched.setdefault(own.get("external id"), []).append(kernel)
    found = []
    for each in (each for each in events if each.cat.lower() in _OPS):
        own = each.arguments()
        if kernels := launched.pop(own.get("external id", ()), None):
            shapes, strides, types, values = (list(own.get(key, ())) for key in _FIELDS)
            found.append(ProfiledOp(each.name, shapes, strides, types, values, kernels))
    return found + [ProfiledOp("", [], [], [], [], kernels) for kernels in launched.values()]
