"""Describes a file or a folder as a stub."""

from __future__ import annotations

import base64
import json
import os
import pickle
import struct
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import Any

from torchgate.model.messages import MakeStub, StubMade
from torchgate.stubs import VERSION, UnknownFormat, arrays, images, pickles, tables
from torchgate.stubs.rows import Patterns
from torchgate.stubs.sparse import Layout

# So many images or labels of a folder are looked at. The others repeat those.
MAX_SAMPLES, MIN_SAMPLES = 4096, 4
# A file of no known format is used as it is, if it could be committed.
MAX_REAL_BYTES = 50 << 20
MAX_PLAIN_BYTES = 8 << 10
# Beside one of these, a text is a model's vocabulary and no data.
_MODELS = ("config.json", "tokenizer_config.json")
_METADATA = ".metadata"
_UNREADABLE = (
    ValueError,
    KeyError,
    IndexError,
    SyntaxError,
    EOFError,
    struct.error,
    zipfile.BadZipFile,
    OSError,
)


def make(request: MakeStub) -> StubMade:
    top = Path(request.path)
    try:
        if top.is_dir():
            entries = list(_Folder(top, set(request.known), set(request.tracked)).entries())
        else:
            entries = [{"name": "", "like": [_describe(top, set(request.known), {})]}]
    except UnknownFormat as error:
        return StubMade("", problem=str(error))
    real = tuple(each["name"] for each in entries if "like" not in each)
    if len(real) == len(entries):
        return StubMade("", problem="it holds no file of a known format")
    lines = ",\n".join(map(_line, entries))
    return StubMade(f'{{"version": {VERSION}, "files": [\n{lines}\n]}}\n', real)


def _line(entry: dict[str, Any]) -> str:
    """A long description is compressed."""
    like = json.dumps(entry.get("like")).encode()
    if len(like) > MAX_PLAIN_BYTES:
        entry = entry | {"like": base64.b64encode(zlib.compress(like, 9)).decode()}
    return json.dumps(entry, separators=(",", ":"))


class _Folder:
    """Images get numbers for names, and so do the labels and captions that share their names."""

    def __init__(self, top: Path, known: set[str], tracked: set[str]) -> None:
        self.top, self.tracked = top, tracked
        self.files = [
            PurePosixPath(Path(folder, name).relative_to(top))
            for folder, _, names in sorted(os.walk(top, followlinks=True))
            for name in sorted(names)
            if not {".git", "__pycache__"} & set(Path(folder).relative_to(top).parts)
        ]
        pictures = [each for each in self.files if each.suffix.lower() in images.SUFFIXES]
        named = {each.stem for each in pictures if each.name in known or str(each) in tracked}
        named |= {e.stem for e in pictures if e.stem in known and not e.stem.isdigit()}
        stems = dict.fromkeys(each.stem for each in pictures if each.stem not in named)
        self.numbers = {stem: number for number, stem in enumerate(stems)}
        self.known = known | {each.name for each in self.files if each.stem not in self.numbers}

    def entries(self) -> Iterator[dict[str, Any]]:
        series: dict[str, list[PurePosixPath]] = defaultdict(list)
        for file in self.files:
            if file.stem in self.numbers and file.suffix.lower() in (*images.SUFFIXES, ".txt"):
                series[str(file.with_stem("{}"))].append(file)
            else:
                yield self._entry(str(file), [file], tables.MAX_ROWS)
        most = max(MAX_SAMPLES // max(len(series), 1), MIN_SAMPLES)
        for name, files in series.items():
            files.sort(key=lambda each: self.numbers[each.stem])
            numbers = enumerate(self.numbers[each.stem] for each in files)
            runs = ([n for _, n in run] for _, run in groupby(numbers, lambda e: e[1] - e[0]))
            yield self._entry(name, files[:most], 100) | {"numbers": [[e[0], len(e)] for e in runs]}

    def _entry(self, name: str, files: Sequence[PurePosixPath], most_rows: int) -> dict[str, Any]:
        path = self.top / files[0]
        is_vocabulary = path.suffix in (".txt", ".json") and any(
            path.with_name(e).exists() for e in _MODELS
        )
        try:
            if name in self.tracked or is_vocabulary or not path.exists():
                return {"name": name}
            like = [
                _describe(self.top / each, self.known, self.numbers, most_rows) for each in files
            ]
        except UnknownFormat as error:
            if "{}" in name or path.stat().st_size > MAX_REAL_BYTES:
                raise UnknownFormat(f"{files[0]} in it cannot be stubbed: {error}") from None
            return {"name": name}
        return {"name": name, "like": like}


def _describe(
    path: Path, known: set[str], numbers: dict[str, int], most_rows: int = tables.MAX_ROWS
) -> dict[str, Any]:
    def renamed(text: str) -> str | None:
        own = PurePosixPath(text)
        is_image = own.stem in numbers and own.suffix.lower() in images.SUFFIXES
        return str(own.with_stem(f"{numbers[own.stem]:08}")) if is_image else None

    try:
        if path.suffix.lower() in tables.SUFFIXES:
            return {"table": tables.describe(path, Patterns(known, renamed), most_rows)}
        if path.suffix.lower() in images.SUFFIXES:
            with path.open("rb") as file:
                return {"image": images.describe(file)}
        return {"binary": _layout(path, known).encode()}
    except ImportError as error:
        raise UnknownFormat(f"reading it needs {error.name}, which this Python lacks") from None
    except _UNREADABLE as error:
        raise UnknownFormat(
            f"it could not be read as {path.suffix or path.name}: {error}"
        ) from None


def _layout(path: Path, known: set[str]) -> Layout:
    size, suffix = path.stat().st_size, path.suffix.lower()
    with path.open("rb") as file:
        if suffix == ".safetensors":
            return arrays.safetensors(file, size)
        if suffix == ".distcp":
            return arrays.shard(file, size, _items(path.with_name(_METADATA))[path.name], known)
        if path.name == _METADATA:
            names = {each.fqn for each in _metadata(path).storage_data}
            names |= {part for each in names for part in each.split(".")}
            return Layout(size, {0: pickles.made_up(file.read(), known | names)[0]})
        if arrays.is_zip(file):
            return arrays.checkpoint(file, size, known)
        if suffix == ".npy":
            return arrays.numpy_array(file, size)
        if path.name.endswith("ubyte"):
            return arrays.idx_array(file, size)
        if suffix in (".bin", ".tokens") and size:
            return arrays.tokens(file, size)
    raise UnknownFormat("torchgate does not know its format")


@cache
def _metadata(path: Path) -> Any:
    """It is the user's own file, which their job unpickles too."""
    return pickle.loads(path.read_bytes())


def _items(metadata: Path) -> dict[str, list[int]]:
    """By file, the offset of each item of a distributed checkpoint."""
    starts: dict[str, list[int]] = defaultdict(list)
    for each in sorted(_metadata(metadata).storage_data.values(), key=lambda each: each.offset):
        starts[each.relative_path].append(each.offset)
    return starts
