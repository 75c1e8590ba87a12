"""A parsed file that knows where its values stand, and checks them against a schema."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from importlib import resources
from typing import Any, TypeVar

import jsonschema_rs

from torchgate.model.errors import FileError
from torchgate.model.names import nearest

Place = tuple[str | int, ...]
T = TypeVar("T")
_CONFLICT = re.compile(rb"^(?:\xef\xbb\xbf)?(?:<{7}|>{7})(?: |\r?$)", re.MULTILINE)


@cache
def schema(kind: str) -> dict[str, Any]:
    file = resources.files("torchgate.formats") / "schemas" / f"{kind}.json"
    return dict(json.loads(file.read_bytes()))


@cache
def _validator(kind: str) -> Any:
    return jsonschema_rs.Draft202012Validator(schema(kind))


def refuse_conflict(file: object, data: bytes) -> None:
    if (b"<<<<<<<" in data or b">>>>>>>" in data) and (marker := _CONFLICT.search(data)):
        problem = "has a merge-conflict marker; resolve the conflict or keep one side"
        raise FileError(file, problem, data.count(b"\n", 0, marker.start()) + 1)


def suggestion(word: str, choices: list[str]) -> str:
    close = nearest(word, choices)
    return f"did you mean {close!r}?" if close else f"expected one of {', '.join(choices)}"


@dataclass(frozen=True)
class Document:
    file: object
    data: Any
    lines: dict[Place, int] = field(default_factory=dict)

    def error(self, place: Place, problem: str) -> FileError:
        prefixes = (place[:length] for length in range(len(place), -1, -1))
        line = next((self.lines[prefix] for prefix in prefixes if prefix in self.lines), None)
        path = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in place).lstrip(".")
        return FileError(self.file, f"{path}: {problem}" if path else problem, line)

    def parse(self, place: Place, parser: Callable[[Any], T], value: Any) -> T:
        try:
            return parser(value)
        except ValueError as error:
            raise self.error(place, str(error)) from error

    def validate(self, kind: str, newest: int) -> None:
        if not isinstance(self.data, dict):
            found = "is empty" if self.data is None else "does not hold a mapping of keys"
            raise self.error((), f"is not a {kind}: it {found}")
        version = self.data.get("version")
        if isinstance(version, int | float) and version > newest:
            problem = f"{version} is newer than this torchgate reads ({newest}); upgrade torchgate"
            raise self.error(("version",), problem)
        validator = _validator(kind)
        try:
            errors = [] if validator.is_valid(self.data) else list(validator.iter_errors(self.data))
        except ValueError as error:
            raise self.error((), f"is not a {kind}: {error}") from error
        if errors:
            # A misspelt key also leaves a required one missing. The spelling is the cause.
            raise self._explain(kind, min(errors, key=lambda e: not hasattr(e.kind, "unexpected")))

    def _explain(self, kind: str, error: Any) -> FileError:
        place = tuple(error.instance_path)
        rules = schema(kind)
        for step in error.schema_path[:-1]:
            rules = rules[int(step) if isinstance(rules, list) else step]
        if unexpected := getattr(error.kind, "unexpected", None):
            hint = suggestion(unexpected[0], list(rules["properties"]))
            return self.error((*place, unexpected[0]), f"unknown key; {hint}")
        if isinstance(error.instance, str) and re.fullmatch(r"[\d.]+", error.instance):
            return self.error(place, f"{error.instance!r} is text here; a number takes no quotes")
        if error.schema_path[-1] == "enum":
            hint = suggestion(str(error.instance), list(map(str, rules["enum"])))
            return self.error(place, f"{error.instance!r} is not valid here; {hint}")
        return self.error(place, error.message if len(error.message) < 200 else _short(error))


def _short(error: Any) -> str:
    return f"{error.message[:60]}…{error.message[-100:]}"
