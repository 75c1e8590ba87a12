"""Scratch projects and timers for the benchmarks."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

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

    def capped(self, limit: float, *command: str) -> tuple[str, float, int]:
        """Output, seconds and peak bytes of a command that is ended if it needs over `limit`."""
        start, peak = time.perf_counter(), 0
        with tempfile.TemporaryFile("w+") as output:
            process = psutil.Popen(command, cwd=self.root, env=ENVIRON, stdout=output)
            while process.poll() is None:
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(map(_memory, family)))
                if peak > limit:
                    for each in family:
                        with suppress(psutil.Error):
                            each.kill()
                    sys.exit(f"{command} needed more than {limit / 2**30:g} GiB")
                time.sleep(0.5)
            output.seek(0)
            return output.read(), time.perf_counter() - start, peak

    def torchgate(self, *arguments: str, allowed: tuple[int, ...] = (0, 1)) -> str:
        return self.run(sys.executable, "-m", "torchgate", *arguments, allowed=allowed)

    def findings(self, *arguments: str) -> list[dict[str, Any]]:
        return json.loads(self.torchgate("check", "--format", "json", *arguments))["findings"]

    def seconds(self, *arguments: str) -> float:
        start = time.perf_counter()
        self.torchgate(*arguments)
        return time.perf_counter() - start


def _memory(process: psutil.Process) -> int:
    """Pages that forks share count once."""
    try:
        return process.memory_full_info().pss
    except psutil.Error:
        return 0


@contextmanager
def project() -> Iterator[Project]:
    with tempfile.TemporaryDirectory() as folder:
        yield Project(Path(folder))


def cpu_seconds() -> float:
    """Of all the commands that have ended."""
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def count(findings: list[dict[str, Any]], rule: str, status: str = "regression") -> int:
    return sum(each["rule"] == rule and each["status"] == status for each in findings)


def row(label: str, value: object) -> None:
    print(f"| {label} | {value} |", flush=True)
