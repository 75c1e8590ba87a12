"""Scratch projects and timers for the benchmarks."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

ENVIRON = os.environ | {"PJRT_DEVICE": "CPU", "TPU_SKIP_MDS_QUERY": "1"}
HEADER = "import torch\nfrom torchgate import workload\n"


class Project:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.run("git", "init", "--quiet")

    def write(self, name: str, text: str) -> None:
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text, encoding="utf-8")

    def run(self, *command: str, allowed: tuple[int, ...] = (0,)) -> str:
        done = subprocess.run(command, cwd=self.root, env=ENVIRON, capture_output=True, text=True)
        if done.returncode not in allowed:
            sys.exit(f"{command} exited with {done.returncode}\n{done.stdout}{done.stderr[-3000:]}")
        return done.stdout

    def commit(self) -> None:
        self.run("git", "add", "--all")
        identity = ("-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid")
        self.run("git", *identity, "commit", "--quiet", "--allow-empty", "--message", "state")

    def torchgate(self, *arguments: str) -> str:
        return self.run(sys.executable, "-m", "torchgate", *arguments, allowed=(0, 1))

    def findings(self, *arguments: str) -> list[dict[str, Any]]:
        return json.loads(self.torchgate("check", "--format", "json", *arguments))["findings"]

    def seconds(self, *arguments: str) -> float:
        start = time.perf_counter()
        self.torchgate(*arguments)
        return time.perf_counter() - start


@contextmanager
def project() -> Iterator[Project]:
    with tempfile.TemporaryDirectory() as folder:
        yield Project(Path(folder))


def count(findings: list[dict[str, Any]], rule: str, status: str = "regression") -> int:
    return sum(each["rule"] == rule and each["status"] == status for each in findings)


def row(label: str, value: object) -> None:
    print(f"| {label} | {value} |", flush=True)
