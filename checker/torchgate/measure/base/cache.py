"""Keeps the traces of commits, so that a later check need not measure its base again.

A trace may also depend on files outside the repository, which no key can cover. So a kept one only
confirms that nothing has changed. Any other outcome is judged against a base that is measured anew.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

import torchgate
from torchgate.analysis.results import analysed
from torchgate.formats import files, results
from torchgate.judge.decide import Status, compare, decide
from torchgate.judge.methods import align
from torchgate.judge.workload import case_of
from torchgate.measure.base import ignored_data
from torchgate.measure.repo.git import Repository
from torchgate.model.baseline import Baseline
from torchgate.model.errors import FileError
from torchgate.model.messages import TRACE_FILE
from torchgate.model.policy import Policy
from torchgate.model.snapshot import SNAPSHOT_VERSION, Result, Snapshot
from torchgate.model.summary import summarise
from torchgate.model.workload import Workload
from torchgate.rules import input_times
from torchgate.trace import files as trace_files
from torchgate.trace.trace import Trace
from torchgate.virtual.building import prune
from torchgate.virtual.cuda.launcher import describing

MAX_BYTES = 256 << 20
# Beside a trace: what the worker's probes measured, as a snapshot.
_PROBED = "probed.json"
# The packages whose code decides what a trace holds.
_RECORDING = ("measure", "model", "sandbox", "trace", "virtual", "worker")
# These differ between the runs of a CI job or a shell.
_VOLATILE = re.compile(
    r"(GITHUB|RUNNER|TORCHGATE|SSH|SYSTEMD|XDG_SESSION)_"
    r"|(_|SHLVL|OLDPWD|INVOCATION_ID|JOURNAL_STREAM|HOSTNAME|TORCHINDUCTOR_CACHE_DIR)$"
)
_PASSING = (Status.TOLERATED, Status.NEGLIGIBLE, Status.COVERED)


@dataclass(frozen=True)
class TraceCache:
    """`workload` and `head` are always the head's, so a change of either finds nothing."""

    folder: Path
    repository: Repository
    environ: Mapping[str, str]
    # The commit that is checked out, if no file differs from it.
    head_commit: str

    @cached_property
    def inputs(self) -> str:
        """What a workload may read beside its commit. Only a digest of it is ever written."""
        variables = sorted(each for each in self.environ.items() if not _VOLATILE.match(each[0]))
        return repr((_source_digest(*_RECORDING), variables, ignored_data.digest(self.repository)))

    def get(self, commit: str, workload: Workload, head: Result) -> Result | None:
        """It is analysed anew, and so priced by today's cost model."""
        with suppress(FileError, OSError, LookupError, ValueError):
            os.utime(folder := self._folder(commit, workload, head))
            with (folder / TRACE_FILE).open("rb") as file:
                trace = trace_files.read(file)
            result = results.read_snapshot(folder / _PROBED).workloads[0]
            return analysed(result, trace, workload) if trace.steady else None
        return None

    def put(self, commit: str, workload: Workload, head: Result, own: Result, trace: Trace) -> None:
        if own.unavailable:
            return
        with suppress(FileError, OSError):
            (folder := self._folder(commit, workload, head)).mkdir(parents=True, exist_ok=True)
            with (folder / TRACE_FILE).open("wb") as file:
                trace_files.Writer(file).write(trace, with_lines=True)
            files.write(
                folder / _PROBED, results.encode_snapshot(Snapshot(SNAPSHOT_VERSION, (own,)))
            )
            prune(self.folder, MAX_BYTES)

    def _folder(self, commit: str, workload: Workload, head: Result) -> Path:
        """A program sees nothing of a GPU's rates. A TPU's steps are priced in the worker."""
        chip = workload.chip
        seen = (
            (chip, _source_digest("estimate"))
            if chip and chip.tpu
            else chip and (describing(chip, 1), chip.host_cores)
        )
        own = replace(workload, line=1, timeout=1, chip=None), seen, head.target, head.environment
        key = repr((self.inputs, commit, *own)).encode(errors="backslashreplace")
        return self.folder / hashlib.sha256(key).hexdigest()[:32]


def shows_no_change(result: Result, baseline: Baseline | None, policy: Policy) -> bool:
    """Whether a result is within every tolerance of its base, and needs no excuse from that."""
    case = case_of(result, baseline, policy)
    assert case.base
    moves = compare(align(summarise(case.base), summarise(result), case).sides)
    stored = decide(case, baseline).decisions if baseline else {}
    is_excused = any(e.status in (Status.FAILED, Status.INHERITED) for e in stored.values())
    inputs = input_times.paired(result, case.settings)
    is_excused |= inputs is not None and inputs.state != "same"
    return not is_excused and all(each.status in _PASSING for each in moves.values())


@cache
def _source_digest(*packages: str) -> str:
    top = Path(torchgate.__file__).parent
    sources = sorted(file for each in packages for file in (top / each).rglob("*"))
    own = (each for each in sources if each.is_file() and each.suffix != ".pyc")
    return hashlib.sha256(b"".join(each.read_bytes() for each in own)).hexdigest()
