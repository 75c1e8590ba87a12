"""The process that compiles for the plugin. It answers on the socket that is its standard input."""

from __future__ import annotations

import json
import socket
import struct
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from torchgate.model import hlo
from torchgate.virtual import building
from torchgate.virtual.xla import log, messages, partitioning, settings, values

_LENGTH = struct.Struct("<Q")
_MODULE, _RESULTS = "module.pb", "results.txt"


def main() -> None:
    with socket.socket(fileno=0) as connection, suppress(struct.error, ConnectionError):
        requests = connection.makefile("rb")
        while True:
            form, module, options = (_take(requests) for _ in range(3))
            try:
                reply = b"", *_compiled(form, module, options)
            except (partitioning.PartitionError, building.BuildError) as error:
                reply = f"XLA could not partition the graph: {error}".encode(), b"", b"", b""
            for part in reply:
                connection.sendall(_LENGTH.pack(len(part)) + part)


def _take(requests: BinaryIO) -> bytes:
    return requests.read(*_LENGTH.unpack(requests.read(_LENGTH.size)))


def _compiled(form: bytes, data: bytes, options: bytes) -> tuple[bytes, bytes, bytes]:
    if form != b"hlo":
        raise partitioning.PartitionError(
            "the virtual TPU needs HLO, so unset XLA_STABLEHLO_COMPILE"
        )
    found = settings.read()
    module, op_names = messages.numbered(data)
    # The plugin's folder is named after all the code that makes an entry.
    inputs = Path(found.plugin).parent.name.encode(), module, options
    places = Path(found.programs), Path(found.scratch, "programs")
    entry = building.cached("program", inputs, partial(_fill, module, options), places)
    described = {"folder": str(entry), "op_names": op_names if any(op_names) else []}
    return (
        (entry / _MODULE).read_bytes(),
        (entry / _RESULTS).read_bytes(),
        json.dumps(described).encode(),
    )


def _fill(module: bytes, options: bytes, entry: Path) -> None:
    dump, text = partitioning.partition(module, options)
    computation = hlo.read(text.splitlines()).entry
    results = zip(computation.root.arrays, values.bits_of_results(computation), strict=True)
    (entry / _MODULE).write_bytes(messages.loadable(dump))
    (entry / log.TEXT).write_text(text)
    (entry / _RESULTS).write_text(
        "".join(f"{each.dtype} {bits} {' '.join(map(str, each.dims))}\n" for each, bits in results)
    )
