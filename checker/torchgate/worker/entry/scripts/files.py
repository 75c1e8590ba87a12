"""Puts back the files that a script changes while it steps.

The next pass would otherwise resume from this one's checkpoint, and the user's own would be lost.
What the set-up writes, such as a downloaded dataset, stays.
"""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import torch

from torchgate.worker.process import checkout
from torchgate.worker.torch_api.patching import wrap

# Each event, with the positions of its paths and of the folders that they are relative to.
_EVENTS = {
    "open": ((0,), ()),
    "os.mkdir": ((0,), (2,)),
    "os.remove": ((0,), (1,)),
    "os.rename": ((0, 1), (2, 3)),
    "os.link": ((1,), (3,)),
    "os.symlink": ((1,), (2,)),
    "shutil.rmtree": ((0,), (1,)),
}


class Restorer:
    def __init__(self) -> None:
        self.stepping = False
        self.pid: int | None = None
        self.scratch = checkout.entered().scratch
        self.ignored = ("/dev", "/proc", "/sys", os.path.expanduser("~/.cache"), self.scratch)
        self.top = Path(checkout.entered().top)
        # The folders that the set-up made.
        self.made: set[Path] = set()
        # Each changed path, with its copy if it existed.
        self.kept: dict[Path, Path | None] = {}
        self.cleanup = ExitStack()

    def __enter__(self) -> Restorer:
        self.pid = os.getpid()
        sys.addaudithook(self._on_event)
        # torch opens its archives in C++.
        wrap(self.cleanup, torch.serialization, "_open_zipfile_writer", self._saving)
        return self

    def __exit__(self, *_: object) -> None:
        self.pid = None
        self.cleanup.close()
        for path, copy in reversed(self.kept.items()):
            with suppress(OSError):
                if path.is_dir() and not path.is_symlink():
                    shutil.rmtree(path)
                path.unlink(missing_ok=True)
                if copy:
                    shutil.move(copy, path)
        for folder in sorted(self.made, reverse=True):
            with suppress(OSError):  # It is not empty.
                folder.rmdir()

    def _saving(self, open_archive: Callable[[Any], Any], file: Any) -> Any:
        self._on_event("open", (file, "w", os.O_WRONLY))
        return open_archive(file)

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _EVENTS or os.getpid() != self.pid:
            return
        positions, folders = _EVENTS[event]
        if event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
            return
        if any(each not in (None, -1) for n in folders for each in arguments[n : n + 1]):
            return
        names = [arguments[n] for n in positions]
        paths = [
            _path(name, event) for name in names if isinstance(name, str | bytes | os.PathLike)
        ]
        if event in ("open", "os.mkdir") and any(map(Path.is_dir, paths)):
            return
        if self.stepping:
            for path in filter(self._is_followed, paths):
                self._keep(path)
        elif event == "os.mkdir":
            self.made.update(filter(self._is_followed, paths))
        elif event == "os.rename" and paths and self.made.isdisjoint(paths[0].parents):
            self.made.difference_update(paths[-1].parents)  # It now holds something older.

    def _is_followed(self, path: Path) -> bool:
        if "__pycache__" in path.parts or path.is_fifo():
            return False
        # The base's checkout lies in the scratch folder.
        own = path.is_relative_to(self.top)
        around = filter(path.is_relative_to, self.ignored)
        return all(own and self.top.is_relative_to(folder) for folder in around)

    def _keep(self, path: Path) -> None:
        if not self.kept.keys().isdisjoint((path, *path.parents)):
            return
        if made := self.made.intersection(path.parents):
            self.kept[min(made)] = None
        elif not os.path.lexists(path):
            self.kept[path] = None
        else:
            copy = Path(tempfile.mkdtemp(dir=self.scratch), "copy")
            if path.is_dir() and not path.is_symlink():
                shutil.copytree(path, copy, symlinks=True)
            else:
                shutil.copy2(path, copy, follow_symlinks=False)
            self.kept[path] = copy


def _path(name: Any, event: str) -> Path:
    """Only opening follows a link that is the path's last part."""
    path = Path(os.path.abspath(os.fsdecode(name)))
    return path.resolve() if event == "open" else path.parent.resolve() / path.name
