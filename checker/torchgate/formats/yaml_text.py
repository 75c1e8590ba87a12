"""Parses YAML as people write it, within limits, and remembers each value's line."""

from __future__ import annotations

import math
import re
from collections.abc import Collection
from typing import Any

import yaml

from torchgate.formats.document import Document, Place, refuse_conflict
from torchgate.formats.files import MIB
from torchgate.model.errors import FileError

MAX_BYTES = MIB
MAX_VALUES = 100_000
MAX_DEPTH = 32
_INTEGER = re.compile(r"[-+]?\d[\d_]{0,29}", re.ASCII)
_FLOAT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_NOT_FINITE = re.compile(r"[-+]?\.?(nan|inf|infinity)", re.IGNORECASE)
_HINTS = {
    "\t": "indent with spaces, not tabs",
    "\xa0": "replace the no-break space with a plain one",
    "```": "remove the Markdown fence",
}
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}


def parse(file: object, data: bytes, text_keys: Collection[str] = ()) -> Document:
    """Values under `text_keys` stay text, so that `python: 3.10` is not the number 3.1."""
    refuse_conflict(file, data)
    try:
        return _Builder(file, data, text_keys).document()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        near = b"".join(data.split(b"\n")[max(mark.line - 1, 0) : mark.line + 1]) if mark else b""
        hint = next((f"; {hint}" for sign, hint in _HINTS.items() if sign.encode() in near), "")
        if "alias" in f"{error.context}":
            hint = "; put a pattern that starts with * in quotes"
        problem = f"is not valid YAML: {error.problem} {error.context or ''}".strip()
        raise FileError(file, problem + hint, mark.line + 1 if mark else None) from error
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise FileError(file, f"is not UTF-8 text ({error.reason})", line) from error


class _Builder:
    def __init__(self, file: object, data: bytes, text_keys: Collection[str]) -> None:
        self.file = file
        self.text_keys = text_keys
        self.parser = yaml.CBaseLoader(data)
        self.lines: dict[Place, int] = {}
        self.anchors: dict[str, tuple[Any, int]] = {}
        self.values = 0

    def document(self) -> Document:
        data = None
        while not isinstance(event := self.parser.get_event(), yaml.StreamEndEvent):
            if isinstance(event, yaml.DocumentStartEvent):
                value = self._value(self.parser.get_event(), (), text=False)
                if data is not None and value is not None:
                    raise self._error(event, "holds a second YAML document")
                data = value if data is None else data
        return Document(self.file, data, self.lines)

    def _error(self, event: Any, problem: str) -> FileError:
        return FileError(self.file, problem, event.start_mark.line + 1)

    def _value(self, event: Any, place: Place, text: bool) -> Any:
        self.lines.setdefault(place, event.start_mark.line + 1)
        before = self.values
        self.values += 1
        value: Any
        if len(place) > MAX_DEPTH:
            raise self._error(event, f"is nested deeper than the limit of {MAX_DEPTH} levels")
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event, text)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                problem = f"*{event.anchor} names no anchor; put a pattern with * in quotes"
                raise self._error(event, problem)
            value, size = self.anchors[event.anchor]
            self.values += size
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := self.parser.get_event(), yaml.SequenceEndEvent):
                value.append(self._value(item, (*place, len(value)), text))
        else:
            value = self._mapping(place, text)
        if self.values > MAX_VALUES:
            raise self._error(event, f"expands past the limit of {MAX_VALUES:,} values")
        if event.anchor and not isinstance(event, yaml.AliasEvent):
            self.anchors[event.anchor] = value, self.values - before
        return value

    def _mapping(self, place: Place, text: bool) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        while not isinstance(event := self.parser.get_event(), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self._error(event, "a key must be text; put it in quotes")
            key, inner = event.value, (*place, event.value)
            if key in mapping:
                raise self._error(event, f"duplicate key {key!r}, also on line {self.lines[inner]}")
            self.lines[inner] = event.start_mark.line + 1  # type: ignore[union-attr]
            is_text = text or (key in self.text_keys and place[-1:] != ("counters",))
            mapping[key] = self._value(self.parser.get_event(), inner, is_text)
        merged = mapping.pop("<<", [])
        for source in merged if isinstance(merged, list) else [merged]:
            if not isinstance(source, dict):
                raise FileError(self.file, "<< takes a mapping", self.lines[(*place, "<<")])
            mapping = source | mapping
        if place and (place[0] != "workloads" or len(place) > 2):
            return mapping
        # A section with nothing under it, as when its entries are commented out, is not there.
        return {key: value for key, value in mapping.items() if value is not None}

    def _scalar(self, event: Any, text: bool) -> Any:
        value: str = event.value
        if event.style:
            return value
        if text:
            return None if value in ("", "~", "null") else value
        if _INTEGER.fullmatch(value):
            return int(value.replace("_", ""))
        if _FLOAT.fullmatch(value) and math.isfinite(number := float(value)):
            return number
        if _FLOAT.fullmatch(value) or _NOT_FINITE.fullmatch(value):
            raise self._error(event, f"{value[:40]} is not a finite number")
        return _WORDS.get(value.lower(), value)
