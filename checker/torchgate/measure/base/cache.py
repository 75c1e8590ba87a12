"""Keeps the results of commits, so that a later check need not measure its base again.

A result may also depend on files outside the repository, which no key can cover. So a kept one only
confirms that nothing has changed. Any other outcome is judged against a base that is measured anew.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import torchgate
from torchgate.formats import files, results
from torchgate.judge.decide import Status, compare, decide
from torchgate.judge.methods import align
from torchgate.judge.workload import case_of
from torchgate.measure.base import ignored_data
from torchgate.measure.repo.git import Repository
from torchgate.model.baseline import Baseline
from torchgate.model.errors import FileError
from torchgate.model.policy import Policy
from torchgate.model.snapshot import SNAPSHOT_VERSION, Result, Snapshot
from torchgate.model.summary import summarise
from torchgate.model.workload import Workload

MAX_FILES = 500
# These differ between the runs of a CI job or a shell.
_VOLATILE = re.compile(
    r"(GITHUB|RUNNER|TORCHGATE|SSH|SYSTEMD|XDG_SESSION)_"
    r"|(_|SHLVL|OLDPWD|INVOCATION_ID|JOURNAL_STREAM|HOSTNAME|TORCHINDUCTOR_CACHE_DIR)$"
)
_PASSING = (Status.TOLERATED, Status.NEGLIGIBLE, Status.COVERED)


@dataclass(frozen=True)
class ResultCache:
    """`workload` and `head` are always the head's, so a change of either finds nothing."""

    folder: Path
    repository: Repository
    environ: Mapping[str, str]

    @cached_property
    def inputs(self) -> str:
        """What a workload may read beside its commit. Only a digest of it is ever written."""
        variables = sorted(each for each in self.environ.items() if not _VOLATILE.match(each[0]))
        return repr((_source_digest(), variables, ignored_data.digest(self.repository)))

    def get(self, commit: str, workload: Workload, head: Result) -> Result | None:
        with suppress(FileError, OSError, IndexError):
            os.utime(path := self._path(commit, workload, head))
            return results.read_snapshot(path).workloads[0]
        return None

    def put(self, commit: str, workload: Workload, head: Result, result: Result) -> None:
        if result.error or result.unavailable:
            return
        snapshot = Snapshot(SNAPSHOT_VERSION, (replace(result, timing=None, base=None),))
        with suppress(FileError, OSError):
            files.write(self._path(commit, workload, head), results.encode_snapshot(snapshot))
            for old in sorted(self.folder.iterdir(), key=os.path.getmtime)[:-MAX_FILES]:
                old.unlink()

    def _path(self, commit: str, workload: Workload, head: Result) -> Path:
        own = replace(workload, line=1, timeout=1), head.target, head.environment
        key = repr((self.inputs, commit, *own)).encode(errors="backslashreplace")
        return self.folder / f"{hashlib.sha256(key).hexdigest()[:32]}.json"


def shows_no_change(result: Result, baseline: Baseline | None, policy: Policy) -> bool:
    """Whether a result is within every tolerance of its base, and needs no excuse from that."""
    case = case_of(result, baseline, policy)
    assert case.base
    moves = compare(align(summarise(case.base), summarise(result), case).sides)
    stored = decide(case, baseline).decisions if baseline else {}
    is_excused = any(e.status in (Status.FAILED, Status.INHERITED) for e in stored.values())
    return not is_excused and all(each.status in _PASSING for each in moves.values())


def _source_digest() -> str:
    sources = sorted(Path(torchgate.__file__).parent.rglob("*"))
    own = (each for each in sources if each.is_file() and each.suffix != ".pyc")
    return hashlib.sha256(b"".join(each.read_bytes() for each in own)).hexdigest()
