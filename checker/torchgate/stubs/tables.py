"""Tables and texts: the number of their rows, and patterns for the first, which repeat."""

from __future__ import annotations

import base64
import csv
import importlib
import io
import json
import random
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path
from typing import IO, Any

from torchgate.stubs import UnknownFormat, rows
from torchgate.stubs.rows import Patterns

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".txt", ".parquet", ".arrow")
MAX_ROWS = 1000
# A text has no holes, so all of it is really written.
MAX_TEXT_BYTES = 2 << 30
_COLUMNAR, _DELIMITED = (".parquet", ".arrow"), (".csv", ".tsv")
_NAME = re.compile(r"[a-z_][a-z_\d]{0,23}|")
_NUMBER = re.compile(r"-?\d+(\.\d*)?(e-?\d+)?", re.IGNORECASE)


def describe(path: Path, patterns: Patterns, most: int = MAX_ROWS) -> dict[str, Any]:
    suffix = path.suffix.lower()
    if suffix in _COLUMNAR:
        return _describe_columns(path, patterns, most)
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise UnknownFormat("it is a text of over 2 GiB. Stub a part of it under the same name")
    with path.open(encoding="utf-8-sig", newline="") as file:
        delimiter = max("\t,;" if suffix == ".tsv" else ",\t;", key=file.readline(1 << 16).count)
        file.seek(0)
        found = _read(file, suffix, delimiter)
        first = list(islice(found, most))
        count = len(first) + sum(1 for _ in found)
    header = first[:1] if suffix in _DELIMITED and _is_header(first, patterns) else []
    return {
        **({"delimiter": delimiter} if suffix in _DELIMITED else {}),
        "header": header,
        "count": count - len(header),
        "rows": patterns.of(first[len(header) :]),
    }


def _read(file: IO[str], suffix: str, delimiter: str) -> Iterator[Any]:
    if suffix in _DELIMITED:
        csv.field_size_limit(MAX_TEXT_BYTES - 1)
        lines = csv.reader(file, delimiter=delimiter)
        return ([_typed(cell) for cell in row] for row in lines)
    if suffix == ".txt":
        return (_line(line.rstrip("\r\n")) for line in file)
    with suppress(json.JSONDecodeError):
        if suffix == ".json" and not isinstance(whole := json.load(file), list):
            raise UnknownFormat("it is one JSON object, and not a list of rows")
        if suffix == ".json":
            return iter(list(whole))
    file.seek(0)
    return (json.loads(line) for line in file if line.strip())


def _typed(cell: str) -> Any:
    return (
        (int(cell) if cell.lstrip("-").isdigit() else float(cell))
        if _NUMBER.fullmatch(cell)
        else cell
    )


def _line(text: str) -> Any:
    """A line of numbers, as a label of a box is, stays one."""
    cells = list(map(_typed, text.split()))
    return cells if cells and not any(isinstance(each, str) for each in cells) else text


def _is_header(first: list[Any], patterns: Patterns) -> bool:
    """A header is kept as it is. Above nothing but texts, only plain names make one."""
    names, below = first[0] if first else [0], [each for row in first[1:] for each in row]
    if not all(isinstance(e, str) and len(e) <= 64 and len(e.split()) <= 4 for e in names):
        return False
    has_numbers = any(not isinstance(each, str) for row in first[1:2] for each in row)
    are_plain = all(each in patterns.known or _NAME.fullmatch(str(each)) for each in names)
    is_unique = len(set(names)) == len(names) and not set(filter(None, names)) & set(below)
    return is_unique and (has_numbers or are_plain)


def _describe_columns(path: Path, patterns: Patterns, most: int) -> dict[str, Any]:
    arrow = importlib.import_module("pyarrow")
    if path.suffix.lower() == ".parquet":
        file = importlib.import_module("pyarrow.parquet").ParquetFile(path)
        groups = [file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)]
        schema, first = file.schema_arrow, list(islice(file.iter_batches(most), 1))
    else:
        table = arrow.ipc.open_stream(arrow.memory_map(str(path))).read_all()
        groups = [each.num_rows for each in table.to_batches()]
        schema, first = table.schema, [table.slice(0, most)]
    # Its features tell `datasets` which columns hold images and classes.
    own = {k: v for k, v in (schema.metadata or {}).items() if k == b"huggingface"}
    return {
        "schema": base64.b64encode(schema.with_metadata(own).serialize()).decode(),
        "groups": groups,
        "rows": patterns.of(row for each in first for row in each.to_pylist()),
    }


def write(path: Path, stored: dict[str, Any]) -> None:
    suffix, made = path.suffix.lower(), rows.made_up(stored["rows"], random.Random(0))
    if suffix in _COLUMNAR:
        return _write_columns(path, stored, made)
    lines = [_text(row, suffix, stored) for row in made]
    with path.open("w", encoding="utf-8", newline="") as file:
        file.writelines(_text(row, suffix, stored) for row in stored["header"])
        every = islice(cycle(lines), stored["count"])
        if suffix == ".json":
            file.write("[\n")
            file.writelines("," * bool(number) + line for number, line in enumerate(every))
            file.write("]\n")
        else:
            file.writelines(every)


def _text(row: Any, suffix: str, stored: dict[str, Any]) -> str:
    if suffix in _DELIMITED:
        line = io.StringIO()
        csv.writer(line, delimiter=stored["delimiter"], lineterminator="\n").writerow(row)
        return line.getvalue()
    if suffix == ".txt":
        return (row if isinstance(row, str) else " ".join(map(str, row))) + "\n"
    return json.dumps(row) + "\n"


def _write_columns(path: Path, stored: dict[str, Any], made: list[Any]) -> None:
    arrow = importlib.import_module("pyarrow")
    schema = arrow.ipc.read_schema(arrow.py_buffer(base64.b64decode(stored["schema"])))
    table, start = arrow.Table.from_pylist(made, schema), 0
    if path.suffix.lower() == ".parquet":
        # With every distinct value in its dictionary, a repeated row takes a few bits.
        parquet = importlib.import_module("pyarrow.parquet")
        writer = parquet.ParquetWriter(
            path, schema, compression="zstd", dictionary_pagesize_limit=1 << 30
        )
    else:
        writer = arrow.ipc.new_stream(str(path), schema)
    with writer:
        for count in filter(None, stored["groups"]):
            group = table.take([n % len(table) for n in range(start, start + count)])
            writer.write_table(group, count)
            start += count
