"""Reads and writes the JSON files: snapshots and reports."""

from __future__ import annotations

from pathlib import Path
from typing import TypeVar

import msgspec

from torchgate.formats import files, json_text
from torchgate.model.errors import FileError
from torchgate.model.report import REPORT_VERSION, Report
from torchgate.model.snapshot import SNAPSHOT_VERSION, Snapshot

MAX_SNAPSHOT_BYTES = 256 * files.MIB
MAX_REPORT_BYTES = 32 * files.MIB
T = TypeVar("T")


def read_snapshot(path: Path) -> Snapshot:
    return decode_snapshot(path, files.read(path, MAX_SNAPSHOT_BYTES))


def decode_snapshot(file: object, data: bytes) -> Snapshot:
    return _decode(file, data, "snapshot", SNAPSHOT_VERSION, Snapshot)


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
    document.validate(kind, newest)
    try:
        return msgspec.convert(document.data, model, strict=False)
    except msgspec.ValidationError as error:
        raise FileError(file, str(error)) from error


def encode_snapshot(snapshot: Snapshot) -> str:
    return msgspec.json.encode(snapshot).decode() + "\n"


def encode_report(report: Report) -> str:
    # GitHub's runner would take ##[ anywhere in a logged line for a command.
    return (
        msgspec.json.format(msgspec.json.encode(report)).decode().replace("##[", "#\\u0023[") + "\n"
    )
