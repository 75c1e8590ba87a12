"""Where one gate keeps its files in the repository, and how its findings are accepted."""

from __future__ import annotations

import posixpath
import re
import shlex
from dataclasses import dataclass

from torchgate.judge.check import UPDATE
from torchgate.model.errors import InputError
from torchgate.model.policy import POLICY_FILES

DEFAULT_ID = "default"


@dataclass(frozen=True)
class Gate:
    id: str = DEFAULT_ID
    folder: str = "."
    baselines: str = "baselines"
    policy: str = ""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w.+-]{0,99}", self.id, re.ASCII):
            raise InputError(f"an id may hold letters, digits and . + _ - only, not {self.id!r}")

    def owns(self, file: str) -> bool:
        """Whether a path in the repository is one of this gate's baselines, or its policy."""
        own = (self.baselines, *([self.policy] if self.policy else POLICY_FILES))
        paths = (posixpath.normpath(posixpath.join(self.folder, path)) for path in own)
        return any(f"{file}/".startswith(f"{path}/") for path in paths)

    def update_from_ci(self, number: int | None, run: int) -> str:
        """The command that accepts what CI measured, on a machine without that hardware."""
        source = f"--from-pr {number}" if number else f"--from-run {run}"
        named = "" if self.id == DEFAULT_ID else f" --id {self.id}"
        return self.from_top(f"{UPDATE} {source}{named}")

    def from_top(self, update: str) -> str:
        """Complete an `update` command, so that it works from the top of the repository."""
        if posixpath.normpath(self.baselines) != "baselines":
            update += f" --baselines {shlex.quote(self.baselines)}"
        if self.policy:
            update += f" --policy {shlex.quote(self.policy)}"
        if posixpath.normpath(self.folder) != ".":
            update = f"cd {shlex.quote(self.folder)} && {update}"
        return update
