"""Fetches the snapshots and reports that a workflow run uploaded. Nothing is written to disk."""

from __future__ import annotations

import io
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import requests

from torchgate.formats import results
from torchgate.github.client import Client, GitHubError
from torchgate.github.event import field
from torchgate.model.errors import FileError
from torchgate.model.report import Report
from torchgate.model.snapshot import Snapshot
from torchgate.model.units import amount

READ = "actions: read"
SNAPSHOT_FILE = "snapshot.json"
REPORT_FILE = "report.json"
REPORT_PREFIX = "torchgate-report-"
MAX_RUNS = 30
_ATTEMPT = re.compile(r"(torchgate-snapshot-[^@]+@[^@]+)@(\d{1,9})")


def snapshot_prefix(id: str) -> str:
    """An id cannot hold `@`, so one id's prefix never matches another's artifacts."""
    return f"torchgate-snapshot-{id}@"


def of_attempt(job: str, attempt: int) -> str:
    """A re-run's snapshot gets a name of its own.

    Earlier attempts' artifacts stay. Of several with one name, actions/download-artifact takes the
    highest id, which need not be the newest.
    """
    return f"{job}@{attempt}" if attempt > 1 else job


def _last_attempts(names: Collection[str]) -> set[str]:
    """Each job's last snapshot. A job that was not run again keeps its earlier one."""

    def split(name: str) -> tuple[str, int]:
        return (match[1], int(match[2])) if (match := _ATTEMPT.fullmatch(name)) else (name, 1)

    return set({split(name)[0]: name for name in sorted(names, key=split)}.values())


def downloaded(source: Path) -> list[Path]:
    """What to read in a folder of downloads, where each artifact has a folder of its name."""
    if not source.is_dir():
        return [source] if source.exists() else []
    found = {p.name: p for p in source.iterdir() if p.is_dir() or p.suffix == ".json"}
    return sorted(found[name] for name in _last_attempts(found))


class Artifacts:
    def __init__(self, client: Client, repository: str) -> None:
        self.client = client
        self.repo = f"/repos/{repository}"

    def named(self, run: int, prefix: str) -> list[Any]:
        """The newest artifact of each name, by time: a re-run's upload can have a lower id."""
        listed = self.client.pages(f"{self.repo}/actions/runs/{run}/artifacts", READ, "artifacts")
        ours = [each for each in listed if each["name"].startswith(prefix)]
        ours.sort(key=lambda each: (each.get("created_at") or "", each["id"]))
        return list({each["name"]: each for each in ours}.values())

    def snapshots(self, run: int, id: str) -> list[Snapshot]:
        found = self.named(run, snapshot_prefix(id))
        if not found:
            raise GitHubError(f"run {run} has no torchgate snapshots with the id {id!r}")
        last = _last_attempts([each["name"] for each in found])
        return [
            results.decode_snapshot(
                a["name"], self._file(a, SNAPSHOT_FILE, results.MAX_SNAPSHOT_BYTES)
            )
            for a in found
            if a["name"] in last
        ]

    def report(self, artifact: Any) -> Report:
        data = self._file(artifact, REPORT_FILE, results.MAX_REPORT_BYTES)
        return results.decode_report(artifact["name"], data)

    def head_of_run(self, run: int) -> str:
        return str(
            field(self.client.json("GET", f"{self.repo}/actions/runs/{run}", READ), "head_sha")
        )

    def latest_run(self, number: int, id: str) -> int:
        """The newest run with snapshots for the pull request's current head."""
        pull = self.client.json("GET", f"{self.repo}/pulls/{number}", "pull-requests: read")
        head, source = field(pull, "head", "sha"), field(pull, "head", "repo", "id")
        runs = self.client.pages(f"{self.repo}/actions/runs", READ, "workflow_runs", head_sha=head)
        own = [
            r for r in runs if r["head_sha"] == head and field(r, "head_repository", "id") == source
        ]
        # A push run of the same commit measured against another base.
        own.sort(key=lambda run: (run.get("event") == "pull_request", run["id"]), reverse=True)
        for run in own[:MAX_RUNS]:
            if self.named(run["id"], snapshot_prefix(id)):
                return int(run["id"])
        raise GitHubError(f"no run has snapshots yet for {head[:12]}, the head of PR {number}")

    def _file(self, artifact: Any, name: str, limit: int) -> bytes:
        label = artifact["name"]
        if artifact.get("expired"):
            raise GitHubError(f"the artifact {label} has expired. Run the workflow again.")
        too_large = FileError(label, f"is larger than the limit of {amount(limit, 'bytes')}")
        archive = io.BytesIO()
        for chunk in self._download(artifact["id"]):
            if archive.write(chunk) and archive.tell() > limit:
                raise too_large
        try:
            with zipfile.ZipFile(archive) as opened, opened.open(name) as member:
                if opened.getinfo(name).file_size > limit:
                    raise too_large
                return member.read(limit)
        except (zipfile.BadZipFile, zlib.error, KeyError, RuntimeError, EOFError, OSError) as error:
            raise FileError(label, f"is not a zip file that holds {name}") from error

    def _download(self, id: int) -> Iterator[bytes]:
        path = f"{self.repo}/actions/artifacts/{id}/zip"
        try:
            with self.client.request("GET", path, READ, stream=True) as response:
                yield from response.iter_content(1 << 20)
        except requests.RequestException as error:
            raise GitHubError(f"the download of artifact {id} broke off") from error
