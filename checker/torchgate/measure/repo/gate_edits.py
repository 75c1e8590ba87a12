"""Finds the baselines and the policy that a change itself edits."""

from __future__ import annotations

import difflib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from torchgate.formats import files, store, yaml_text
from torchgate.judge.differences import baseline_edit, file_edit
from torchgate.measure.repo.git import Repository
from torchgate.model.errors import InputError
from torchgate.model.report import Finding


def since(
    repository: Repository, commit: str, baselines: Path, policies: Sequence[Path]
) -> list[Finding]:
    folder, *policy_files = (os.path.relpath(p, repository.root) for p in (baselines, *policies))
    watched = [path for path in (folder, *policy_files) if not path.startswith("..")]
    findings = []
    for file in repository.changed_files(commit, *watched) if watched else ():
        path = repository.root / file
        old = repository.show(commit, file)
        new = files.read(path, yaml_text.MAX_BYTES) if path.is_file() else None
        if old != new and (file in policy_files or file.endswith(".yaml")):
            findings.append(_edit(file, old, new, is_policy=file in policy_files))
    return sorted(findings, key=lambda finding: bool(finding.workload))


def _edit(file: str, old: bytes | None, new: bytes | None, is_policy: bool) -> Finding:
    if not is_policy:
        with suppress(InputError):
            sides = (
                None if data is None else store.decode(Path(file), data) for data in (old, new)
            )
            return baseline_edit(file, *sides)
    before, after = (
        (data or b"").decode("utf-8-sig", "replace").splitlines() for data in (old, new)
    )
    diff = list(difflib.unified_diff(before, after, n=0, lineterm=""))[2:]
    return file_edit(file, [f"{line[0]} {line[1:]}" for line in diff if line[0] in "+-"])
