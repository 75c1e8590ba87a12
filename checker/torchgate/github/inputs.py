"""The Action's inputs, which action.yml passes to each step as TORCHGATE_* variables."""

from __future__ import annotations

import re
import shlex
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torchgate.github.gate import DEFAULT_ID, Gate
from torchgate.model.errors import InputError

MAX_JOBS = 256
_CHOICES = {
    "mode": ("check", "measure", "report", "comment"),
    "comment": ("auto", "always", "never"),
    "pairing": ("auto", "interleave", "alternate"),
    "upload": ("true", "false"),
    "fail": ("true", "false"),
}


@dataclass(frozen=True)
class Inputs:
    environ: Mapping[str, str]

    def __getitem__(self, name: str) -> str:
        return self.environ.get(f"TORCHGATE_{name.upper().replace('-', '_')}", "").strip()

    def validate(self) -> None:
        for name, choices in _CHOICES.items():
            if self[name] not in choices:
                expected = ", ".join(choices)
                raise InputError(f"the input {name} must be one of {expected}, not {self[name]!r}")
        if self["blame"] not in ("", "true", "false"):
            raise InputError(f"the input blame must be true or false, not {self['blame']!r}")

    @property
    def gate(self) -> Gate:
        folder, baselines = self["working-directory"] or ".", self["baselines"] or "baselines"
        return Gate(self["id"] or DEFAULT_ID, folder, baselines, self["policy"])

    @property
    def own_id(self) -> str:
        """The jobs of a matrix that each give a verdict must not share a comment."""
        apart = self["mode"] == "check" and self["job-total"] not in ("", "1")
        return f"{self.gate.id}.{self['job-index']}" if apart else self.gate.id

    @property
    def job(self) -> str:
        """A name for this job's snapshot that no other job of the run has."""
        setup = (
            self[name]
            for name in ("job-index", "device", "platform", "virtual", "variant", "shard")
        )
        label = "-".join(filter(None, (self.environ.get("GITHUB_JOB", ""), *setup)))
        subset = zlib.crc32(f"{self['paths']} {self['select']}".encode())
        return re.sub(r"[^\w.+-]+", "_", f"{label}-{subset:08x}", flags=re.ASCII)

    @property
    def names_a_ref(self) -> bool:
        return self["against"] not in ("", "auto", "none")

    @property
    def measures_the_base(self) -> bool:
        """Two Pythons are compared on one checkout, unless a commit is named as well."""
        return self.names_a_ref or (self["against"] == "auto" and not self["against-python"])

    def measuring(self) -> dict[str, Any]:
        """The inputs as the command line's options."""
        names = (
            "python",
            "platform",
            "virtual",
            "variant",
            "shard",
            "against-python",
            "pairing",
            "base",
        )
        given: dict[str, Any] = {name.replace("-", "_"): self[name] for name in names}
        lists = {"paths": "paths", "keywords": "select", "devices": "device"}
        given |= {option: self._words(name) for option, name in lists.items()}
        given["jobs"] = self._jobs()
        if self["base"] and self.measures_the_base:
            given |= {"against": self["base"], "base_setup": self["base-setup"]}
            given["blame"] = self["blame"] == "true"
        return given

    def _jobs(self) -> int | None:
        if not (text := self["jobs"]):
            return None
        if not re.fullmatch(r"[0-9]{1,9}", text) or not 1 <= int(text) <= MAX_JOBS:
            raise InputError(f"the input jobs must be a number from 1 to {MAX_JOBS}, not {text!r}")
        return int(text)

    def _words(self, name: str) -> tuple[str, ...]:
        try:
            return tuple(shlex.split(self[name]))
        except ValueError as error:
            raise InputError(f"the input {name} cannot be split into words: {error}") from error
