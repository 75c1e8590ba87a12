"""Parses JSON strictly: no duplicate keys, and no NaN."""

from __future__ import annotations

import json
import re
from collections import Counter
from typing import Any

from torchgate.formats.document import Document, refuse_conflict
from torchgate.model.errors import FileError


def parse(file: object, data: bytes) -> Document:
    refuse_conflict(file, data)

    def line_of(pattern: bytes) -> int | None:
        found = re.search(pattern, data)
        return data.count(b"\n", 0, found.end()) + 1 if found else None

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping = dict(pairs)
        if len(mapping) < len(pairs):
            key = Counter(key for key, _ in pairs).most_common(1)[0][0]
            quoted = re.escape(json.dumps(key).encode())
            line = line_of(quoted + rb"\s*:[^{}]{0,9999}?" + quoted + rb"\s*:")
            raise FileError(file, f"duplicate key {key!r} in the object with {pairs[0][0]!r}", line)
        return mapping

    def constant(word: str) -> None:
        line = line_of(rb"[:,\[]\s*" + word.encode())
        raise FileError(file, f"{word} is not a finite number", line)

    try:
        return Document(file, json.loads(data, object_pairs_hook=unique, parse_constant=constant))
    except json.JSONDecodeError as error:
        cut = not error.doc.rstrip().endswith("}") or error.pos >= len(error.doc.rstrip())
        hint = "; the file looks truncated" if cut and error.doc.lstrip().startswith("{") else ""
        problem = f"is not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
        raise FileError(file, problem + hint if data else "is empty", error.lineno) from error
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise FileError(file, f"is not UTF-8 text ({error.reason})", line) from error
    except (RecursionError, ValueError) as error:
        raise FileError(file, f"is past the limits of JSON: {error}") from error
