"""Makes the full-sized files that a stub describes."""

from __future__ import annotations

import base64
import json
import os
import shutil
import zlib
from itertools import cycle
from pathlib import Path
from typing import Any

from torchgate.model.messages import ExpandStub
from torchgate.stubs import images, mark, tables
from torchgate.stubs.sparse import Layout

_DAMAGED = ValueError, KeyError, TypeError, IndexError, zlib.error


def expand(request: ExpandStub) -> str:
    """Returns what went wrong, if anything did."""
    try:
        for entry in json.loads(Path(request.stub).read_text("utf-8-sig"))["files"]:
            if "like" in entry:
                _entry(Path(request.target), entry)
    except ImportError as error:
        return f"it needs {error.name}, which this Python lacks"
    except _DAMAGED as error:
        return f"it is damaged ({error!r}). Run `torchgate stub` again"
    return ""


def descriptions(entry: dict[str, Any]) -> Any:
    like = entry.get("like", ())
    return json.loads(zlib.decompress(base64.b64decode(like))) if isinstance(like, str) else like


def _entry(top: Path, entry: dict[str, Any]) -> None:
    numbers = [n for start, count in entry.get("numbers", ()) for n in range(start, start + count)]
    names = [entry["name"].replace("{}", f"{n:08}") for n in numbers] or [entry["name"]]
    written: dict[int, Path] = {}
    for name, (kind, like) in zip(names, cycle(enumerate(descriptions(entry))), strict=False):
        if not (path := Path(os.path.normpath(top / name))).is_relative_to(top):
            raise ValueError(f"{name} is outside its folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        if kind not in written:
            _write(path, like)
            mark(written.setdefault(kind, path))
            continue
        try:
            os.link(written[kind], path)
        except OSError:  # A file can have only so many links.
            written[kind] = Path(shutil.copy2(written[kind], path))


def _write(path: Path, like: dict[str, Any]) -> None:
    if "table" in like:
        tables.write(path, like["table"])
    elif "image" in like:
        path.write_bytes(images.made_up(*like["image"]))
    else:
        with path.open("wb") as file:
            Layout.decode(like["binary"]).write(file)
