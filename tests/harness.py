"""A scratch project, and the real command line run in it."""

import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import jsonschema
import yaml
from click.testing import CliRunner

from torchgate.cli.main import cli
from torchgate.formats import results
from torchgate.formats.document import schema

ROOT = Path(__file__).parents[1]
CURRENT_TORCH = str(ROOT / ".venv-current/bin/python")
CUDA_TORCH = str(ROOT / ".venv-cuda/bin/python")
XLA_PYTHON = sys.executable
# Whatever may look for a TPU runs where there is no network.
OFFLINE = ("unshare", "--net", "--map-root-user")
HEADER = "import torch\nfrom torchgate import workload\n"
# Steps advance this clock by their cost, which makes timing through real processes repeatable.
CLOCK = """
import time

now = 0.0

def spend(seconds):
    global now
    now += seconds

def read():
    spend(1e-7)
    return now

time.perf_counter = read
"""


@dataclass
class Done:
    code: int
    out: str
    err: str

    @property
    def report(self):
        report = json.loads(self.out)
        jsonschema.validate(report, schema("report"))
        return report

    def findings(self, workload=None, *statuses):
        return [
            each
            for each in json.loads(self.out)["findings"]
            if workload in (None, each["workload"])
            and each["status"] in (statuses or each["status"])
        ]


class Project:
    def __init__(self, root):
        self.root = root
        root.mkdir(parents=True, exist_ok=True)

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        return path

    def workloads(self, text, name="suite"):
        return self.write(f"workloads/{name}.py", HEADER + textwrap.dedent(text))

    def edit(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text
        (self.root / name).write_text(text.replace(old, new))

    def snapshot(self, snapshot, name="snapshot.json"):
        self.write(name, results.encode_snapshot(snapshot))
        return name

    def baseline(self, target, name):
        return yaml.safe_load((self.root / "baselines" / target / f"{name}.yaml").read_text())

    def measured(self, name="snapshot.json"):
        snapshot = json.loads((self.root / name).read_text())
        jsonschema.validate(snapshot, schema("snapshot"))
        return {each["name"]: each for each in snapshot["workloads"]}

    def files(self, folder="."):
        found = (
            p for p in (self.root / folder).rglob("*") if p.is_file() and ".git" not in p.parts
        )
        return {str(path.relative_to(self.root)): path.read_bytes() for path in found}

    def run(self, *command, env=None, expect=None, offline=False):
        # A pytest that is started here must not take itself for an xdist worker.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")}
        done = subprocess.run(
            [str(word) for word in (*OFFLINE * offline, *command)],
            cwd=self.root,
            env=inherited | (env or {}),
            capture_output=True,
            text=True,
        )
        assert expect in (None, done.returncode), done.stdout + done.stderr
        return Done(done.returncode, done.stdout, done.stderr)

    def torchgate(self, *arguments, **options):
        done = self.run(sys.executable, "-m", "torchgate", *arguments, **options)
        assert "torchgate/cli/" not in done.err, done.err
        return done

    def check(self, *arguments, **options):
        return self.torchgate("check", "--format", "json", *arguments, **options)

    def cli(self, *arguments, env=None):
        """In this process, for commands that do not measure."""
        before = Path.cwd()
        os.chdir(self.root)
        try:
            done = CliRunner().invoke(
                cli, list(map(str, arguments)), env=env, catch_exceptions=False
            )
        finally:
            os.chdir(before)
        return Done(done.exit_code, done.stdout, done.stderr)

    def git(self, *arguments):
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
        return self.run("git", *identity, *arguments, expect=0).out.strip()

    def commit(self, message="change"):
        if not (self.root / ".git").exists():
            self.git("init", "--quiet", "--initial-branch=main")
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", message)
        return self.git("rev-parse", "HEAD")


def sources(finding):
    return [place["source"] for place in finding["locations"]]
