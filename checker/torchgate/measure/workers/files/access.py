"""Works out which paths a script may really change, and which are the user's own."""

from __future__ import annotations

import os
import tempfile
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from torchgate.measure.repo.project_files import is_environment
from torchgate.measure.workers.process import WorkerError
from torchgate.model.snapshot import Failure
from torchgate.model.write_access import WriteAccess, inside

_SYSTEM = ("/dev", "/proc", "/tmp", "/var/tmp")
_TEMPORARY_VARIABLES = ("TMPDIR", "TEMP", "TMP", "XDG_RUNTIME_DIR")
_CACHE_VARIABLES = (
    *("XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "HF_MODULES_CACHE"),
    *("HF_XET_CACHE", "HF_ASSETS_CACHE", "HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_CACHE"),
    *("TORCH_HOME", "TORCH_EXTENSIONS_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH"),
    *("NUMBA_CACHE_DIR", "TIKTOKEN_CACHE_DIR", "MPLCONFIGDIR", "PYTHONPYCACHEPREFIX"),
)
# Links to data or checkpoints are looked for among so many entries of the project, nearest first.
_MAX_ENTRIES = 50_000
_MAX_FOLDER_ENTRIES = 5000
_MAX_LINKS = 64


def for_script(
    root: Path, own: Sequence[Path], writes: Sequence[str], environ: Mapping[str, str], scratch: str
) -> WriteAccess:
    """`own` are the checkouts. A cache or one of `writes` that does not exist yet is made."""
    home = environ.get("HOME") or str(Path.home())

    def resolved(path: str) -> str:
        expanded = home + path[1:] if path == "~" or path.startswith("~/") else path
        return os.path.realpath(root / expanded)

    caches = ["~/.cache", f"{environ.get('TRITON_HOME') or '~'}/.triton"]
    caches += filter(None, map(environ.get, _CACHE_VARIABLES))
    for cache in map(resolved, caches):
        with suppress(OSError):
            os.makedirs(cache, exist_ok=True)
    temporary = [
        *_SYSTEM,
        tempfile.gettempdir(),
        *filter(None, map(environ.get, _TEMPORARY_VARIABLES)),
    ]
    shared = {resolved(each) for each in (*temporary, *caches, "~/.nv", scratch)}
    chosen = {_made(resolved(each), is_folder=each.endswith("/")) for each in writes}
    checkouts = set(map(os.path.realpath, own))
    let_through = [*map(resolved, caches), "/dev", "/proc", *checkouts]
    linked = {
        target
        for target in _link_targets(root)
        if not any(inside(target, each) for each in let_through)
    }
    # Each protected path costs a mount, and a project may link to many files of one folder.
    if len(linked) > _MAX_LINKS:
        linked = {each if os.path.isdir(each) else os.path.dirname(each) for each in linked}
    protected = checkouts | ({resolved("~"), *linked} - shared - {"/"})
    return WriteAccess(
        tuple(sorted(filter(os.path.exists, chosen | (shared - checkouts)))),
        tuple(sorted(p for p in protected if not any(inside(p, each) for each in chosen))),
    )


def _made(path: str, is_folder: bool) -> str:
    """Only what exists can be let through."""
    try:
        if not os.path.exists(path):
            is_file = bool(Path(path).suffix) and not is_folder
            os.makedirs(os.path.dirname(path) if is_file else path, exist_ok=True)
            if is_file:
                Path(path).touch()
    except OSError as error:
        message = f"{path}, which writes names, could not be made: {error.strerror}"
        raise WorkerError(Failure(message)) from None
    return path


def _link_targets(root: Path) -> Iterator[str]:
    waiting, seen = deque([str(root)]), 0
    while waiting and seen < _MAX_ENTRIES:
        with suppress(OSError), os.scandir(waiting.popleft()) as entries:
            for entry in islice(entries, _MAX_FOLDER_ENTRIES):
                seen += 1
                if entry.is_symlink():
                    yield from filter(os.path.exists, [os.path.realpath(entry)])
                elif entry.is_dir() and entry.name != ".git" and not is_environment(entry.path):
                    waiting.append(entry.path)
