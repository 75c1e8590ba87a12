"""Generates the JSON Schemas from the types: `python -m torchgate.formats.make_schemas`.

The result is committed, so that editors can use it and a check need not build it.
"""

from __future__ import annotations

import dataclasses
import json
import re
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from torchgate.formats.layouts import BaselineFile, PolicyFile
from torchgate.model.profile import Profile
from torchgate.model.report import Report
from torchgate.model.snapshot import Snapshot
from torchgate.model.sweep import Sweep

Schema = dict[str, Any]
FOLDER = Path(__file__).with_name("schemas")
KINDS = {
    "baseline": BaselineFile,
    "policy": PolicyFile,
    "profile": Profile,
    "report": Report,
    "snapshot": Snapshot,
    "sweep": Sweep,
}
_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"}


def generate(kind: str) -> str:
    # A relay may read the report of a later release, which may have more fields.
    generator = _Generator(closed=kind not in ("report", "profile", "sweep"))
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": f"torchgate {kind}"}
    schema = head | generator.record(KINDS[kind]) | {"$defs": generator.definitions}
    return json.dumps(schema, indent=2) + "\n"


class _Generator:
    def __init__(self, closed: bool) -> None:
        self.closed = closed
        self.definitions: dict[str, Schema] = {}

    def of(self, hint: Any) -> Schema:
        origin, arguments = get_origin(hint), get_args(hint)
        if hint in _SCALARS:
            return {"type": _SCALARS[hint]}
        if origin is Annotated:
            return self.of(arguments[0]) | {k: v for each in arguments[1:] for k, v in each.pairs}
        if origin is Literal:
            return {"enum": list(arguments)}
        if origin in (Union, UnionType):
            return self._union(arguments)
        if origin is dict:
            names = self.of(arguments[0]).get("pattern")
            schema = {"type": "object", "additionalProperties": self.of(arguments[1])}
            return schema | ({"propertyNames": {"pattern": names}} if names else {})
        if origin in (list, tuple):
            schema = {"type": "array", "items": self.of(arguments[0])}
            fixed = origin is tuple and arguments[-1] is not ...
            return schema | dict.fromkeys(("minItems", "maxItems") if fixed else (), len(arguments))
        return self._reference(hint, optional=False)

    def _reference(self, record: Any, optional: bool) -> Schema:
        name = re.sub(r"(?<!^)(?=[A-Z])", "_", record.__name__).lower()
        name = f"optional_{name}" if optional else name
        if name not in self.definitions:
            self.definitions[name] = {}  # A result holds its base's result.
            nullable = {"type": ["object", "null"]} if optional else {}
            self.definitions[name] = self.record(record) | nullable
        return {"$ref": f"#/$defs/{name}"}

    def record(self, hint: Any) -> Schema:
        """A dataclass or a TypedDict."""
        hints = get_type_hints(hint, include_extras=True)
        if dataclasses.is_dataclass(hint):
            required = [
                each.name
                for each in dataclasses.fields(hint)
                if each.default is each.default_factory is dataclasses.MISSING
            ]
        else:
            required = [name for name in hints if name in hint.__required_keys__]
        # A dataclass with no docstring gets its signature as one.
        described = hint.__doc__ and not hint.__doc__.startswith(f"{hint.__name__}(")
        return {
            **({"description": hint.__doc__} if described else {}),
            "type": "object",
            **({"required": required} if required else {}),
            **({"additionalProperties": False} if self.closed else {}),
            "properties": {name: self.of(each) for name, each in hints.items()},
        }

    def _union(self, members: tuple[Any, ...]) -> Schema:
        """One schema with several types, since anyOf cannot say which key is wrong."""
        if members[1:] == (NoneType,) and dataclasses.is_dataclass(members[0]):
            return self._reference(members[0], optional=True)
        merged: Schema = {}
        types: list[str] = []
        for member in members:
            is_record = get_origin(member) is None and member not in _SCALARS
            schema = self.record(member) if is_record else self.of(member)
            types.append(schema["type"])
            merged |= schema
        unique = [t for t in dict.fromkeys(types) if t != "integer" or "number" not in types]
        return merged | {"type": unique if len(unique) > 1 else unique[0]}


if __name__ == "__main__":
    for each in KINDS:
        (FOLDER / f"{each}.json").write_text(generate(each), encoding="utf-8")
