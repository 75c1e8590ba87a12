"""The lines that a job printed, taken out of colours and of Docker's or Google Cloud's JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from torchgate.model.errors import FileError

_ESCAPE = re.compile(r"\x1b\[[0-?]*[@-~]")
_ARRAY = re.compile(r'\s*\[\s*(?=\{\s*")')
_BETWEEN = re.compile(r"[\s,]*")
_TEXT_KEYS = ("log", "textPayload", "message", "msg", "MESSAGE")
_SOURCE_KEYS = ("task_name", "node_id", "worker_id", "instance_id", "pod_name", "container_name")


class Line(NamedTuple):
    number: int
    text: str
    # The machine or container that a JSON record names.
    source: str = ""


class _Message(NamedTuple):
    line: Line
    time: str = ""


def read(file: object, text: str) -> Iterator[Line]:
    start = _ARRAY.match(text)
    messages = _array(file, text, start.end()) if start else _lines(file, text)
    if start or '"timestamp"' in text:
        messages = _oldest_first(list(messages))
    for (number, message, source), _ in messages:
        for part in message.splitlines() or [""]:
            yield Line(number, _ESCAPE.sub("", part) if "\x1b" in part else part, source)


def _oldest_first(messages: list[_Message]) -> Iterator[_Message]:
    """`gcloud logging read` gives the newest entry first."""
    times = [each.time for each in messages if each.time]
    return reversed(messages) if times and times[0] > times[-1] else iter(messages)


def _lines(file: object, text: str) -> Iterator[_Message]:
    lines = text.removesuffix("\n").split("\n")
    records = 0
    for number, line in enumerate(lines, 1):
        message = None
        if line.startswith("{"):
            try:
                message = _message(number, json.loads(line))
            except (ValueError, RecursionError) as error:
                if records > number / 2 and line.startswith('{"'):
                    raise FileError(file, "this JSON record is cut off", number) from error
        records += message is not None
        yield message or _Message(Line(number, line))


def _array(file: object, text: str, position: int) -> Iterator[_Message]:
    decoder = json.JSONDecoder()
    number = text.count("\n", 0, position) + 1
    while not text.startswith("]", position):
        try:
            record, end = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            raise FileError(file, "this JSON record is cut off or not valid", number) from error
        if message := _message(number, record):
            yield message
        between = _BETWEEN.match(text, end)
        end = between.end() if between else end
        number += text.count("\n", position, end)
        position = end
    # The job itself may have begun its output with a list.
    for (below, line, source), time in _lines(file, text[position + 1 :]):
        yield _Message(Line(number + below - 1, line, source), time)


def _message(number: int, record: object) -> _Message | None:
    if not isinstance(record, dict):
        return None
    fields = record | _inside(record, "jsonPayload")
    text = next((fields[key] for key in _TEXT_KEYS if isinstance(fields.get(key), str)), None)
    if text is None:
        return None
    labels = fields | _inside(record, "kubernetes") | _inside(_inside(record, "resource"), "labels")
    source = " ".join(str(labels[key]) for key in _SOURCE_KEYS if key in labels)
    time = record.get("timestamp")
    iso = isinstance(time, str) and re.match(r"\d{4}-\d\d-\d\dT", time)
    return _Message(Line(number, text, source), str(time).removesuffix("Z") if iso else "")


def _inside(record: dict[str, Any], key: str) -> dict[str, Any]:
    value = record.get(key)
    return value if isinstance(value, dict) else {}
