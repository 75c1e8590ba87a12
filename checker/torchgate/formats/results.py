"""Reads and writes the JSON files: snapshots and reports."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from torchgate.formats import files, json_text
from torchgate.model.counts import FALLBACK_OPS, OP_COUNTERS
from torchgate.model.errors import FileError
from torchgate.model.profile import Profile
from torchgate.model.report import REPORT_VERSION, Report
from torchgate.model.snapshot import SNAPSHOT_VERSION, Result, Snapshot
from torchgate.model.sweep import Sweep

MAX_SNAPSHOT_BYTES = 256 * files.MIB
MAX_REPORT_BYTES = 32 * files.MIB
T = TypeVar("T")
_FIRST_PROBES = {
    "xla_counters": (FALLBACK_OPS, OP_COUNTERS),
    "trace": (
        *("flops", "compiled_ops", "traced_ops", "dispatched_ops", "peak_memory", "output_bytes"),
        *("largest_graph", "aliased_bytes", "aliased_inputs", "collectives", "compiled_memory"),
        *("host_syncs", "transfers_to_device", "bytes_to_device", "bytes_from_device"),
    ),
}


def read_snapshot(path: Path) -> Snapshot:
    return decode_snapshot(path, files.read(path, MAX_SNAPSHOT_BYTES))


def decode_snapshot(file: object, data: bytes) -> Snapshot:
    snapshot = _decode(file, data, "snapshot", SNAPSHOT_VERSION, Snapshot)
    return replace(snapshot, workloads=tuple(map(_with_unmeasured, snapshot.workloads)))


def _with_unmeasured(result: Result) -> Result:
    """The first release named the probes that gave nothing, but not their figures."""
    if result.unmeasured or not result.unavailable:
        return result
    unmeasured = {
        figure: probe
        for probe in result.unavailable
        for figure in _FIRST_PROBES.get(probe, ())
        if figure not in result.steady.counts
    }
    skipped = ("trace",) if result.unavailable.get("trace") == "--no-trace was given" else ()
    return replace(result, unmeasured=unmeasured, skipped=skipped)


def read_report(path: Path) -> Report:
    return decode_report(path, files.read(path, MAX_REPORT_BYTES))


def decode_report(file: object, data: bytes) -> Report:
    return _decode(file, data, "report", REPORT_VERSION, Report)


def _decode(file: object, data: bytes, kind: str, newest: int, model: type[T]) -> T:
    document = json_text.parse(file, data)
    other = "report" if kind == "snapshot" else "snapshot"
    keys = document.data.keys() if isinstance(document.data, dict) else set()
    if keys & {"findings", "workloads"} and ("findings" in keys) != (kind == "report"):
        raise FileError(file, f"is a {other}, not a {kind}")
    with _abridged(document.data):
        document.validate(kind, newest)
    try:
        return msgspec.convert(document.data, model, strict=False)
    except msgspec.ValidationError as error:
        raise FileError(file, str(error)) from error


@contextmanager
def _abridged(data: Any) -> Iterator[None]:
    """Timing samples are most of a snapshot, and are checked far faster here than by the schema."""
    kept = []
    with suppress(TypeError, LookupError, AttributeError):  # The schema will say what is wrong.
        timed = filter(None, (result.get("timing") for result in data["workloads"]))
        for each in (each for timing in timed for each in timing["rounds"]):
            for name, samples in each.items():
                if set(map(type, samples)) == {float} and min(samples) > 0:
                    kept.append((each, name, samples))
                    each[name] = samples[:1]
    yield
    for each, name, samples in kept:
        each[name] = samples


def encode_snapshot(snapshot: Snapshot) -> str:
    return _encode(snapshot, separators=(",", ":"))


def encode_report(report: Report | Profile | Sweep, indent: int | None = 2) -> str:
    # GitHub's runner would take ##[ anywhere in a logged line for a command.
    return _encode(report, indent=indent).replace("##[", "#\\u0023[")


def _encode(value: object, **layout: Any) -> str:
    """The bytes of a file name that is not UTF-8 become question marks."""
    text = json.dumps(value, default=_fields, ensure_ascii=False, **layout)
    return text.encode(errors="replace").decode() + "\n"


def _fields(record: Any) -> dict[str, Any]:
    return {each.name: getattr(record, each.name) for each in fields(record)}
