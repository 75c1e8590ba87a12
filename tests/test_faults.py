"""A fault of torchgate's or of the machine is exit 3, never 1, and loses no result."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from builders import result, snapshot
from harness import CURRENT_TORCH

from torchgate.cli import page

STEP = "@workload(timing=False)\ndef fine():\n    return lambda: torch.ones(1)\n"


def test_a_file_name_that_is_not_utf_8_in_an_error(project):
    project.workloads(STEP + "@workload\ndef bad():\n    raise OSError('caf\\udce9.bin')\n")
    project.torchgate("run", "--python", CURRENT_TORCH, expect=3)
    measured = project.measured()
    assert measured["fine"]["error"] is None and "caf?.bin" in measured["bad"]["error"]["message"]
    for format in ("json", "markdown", "junit", "html"):
        project.torchgate("check", "snapshot.json", "--format", format, expect=3)


def test_a_full_standard_output_keeps_the_snapshot(project, tmp_path):
    project.workloads(STEP)
    command = f"{sys.executable} -m torchgate check --python {CURRENT_TORCH} > /dev/full"
    done = project.run("bash", "-c", command, env={"TMPDIR": str(tmp_path)}, expect=3)
    assert "No space left on device" in done.err and "Traceback" not in done.err
    kept = re.search(r"is in (\S+\.json)", done.err)[1]
    assert "created baselines/cpu/fine.yaml" in project.torchgate("update", kept, expect=0).out
    project.run("bash", "-c", f"{sys.executable} -m torchgate --help > /dev/full", expect=3)
    project.run("bash", "-c", f"{sys.executable} -m torchgate check {kept} >&-", expect=0)


def test_pruning_a_read_only_folder_says_what_was_written(project):
    project.cli("update", project.snapshot(snapshot(result("a"), result("gone"))))
    project.snapshot(snapshot(result("a"), result("new", "cpu")))
    read_only = "mount --bind -o ro baselines/xla-cpu baselines/xla-cpu"
    command = f"{read_only} && {sys.executable} -m torchgate update snapshot.json --prune"
    done = project.run("unshare", "--mount", "--map-root-user", "bash", "-c", command, expect=3)
    assert done.out == "created baselines/cpu/new.yaml\n"
    assert "gone.yaml: cannot be removed" in done.err


def test_the_action_outlives_a_page_that_cannot_be_drawn(project, monkeypatch):
    project.cli("update", project.snapshot(snapshot(result()), "job/snapshots/snapshot.json"))
    monkeypatch.setattr(page, "render", lambda *_: 1 / 0)
    env = {"TORCHGATE_FOLDER": "job", "TORCHGATE_MODE": "check", "GITHUB_OUTPUT": "outputs"}
    event = {
        "GITHUB_REPOSITORY": "o/r",
        "GITHUB_EVENT_PATH": str(project.write("event.json", "{}")),
    }
    done = project.cli("action", "judge", env=env | event)
    assert done.code == 0 and "::warning::The HTML report could not be drawn" in done.out
    assert json.loads((project.root / "job/report/report.json").read_text())["verdict"] == "pass"
    assert re.search(r"^exit-code<<\w+\n0$", (project.root / "outputs").read_text(), re.M)


DAEMON = "setsid sleep 600 & echo $! $$ > {0}/pids; "


def alive(project):
    return [
        pid for pid in (project.root / "pids").read_text().split() if Path("/proc", pid).exists()
    ]


@pytest.mark.parametrize(("rest", "code"), [("sleep 600", 3), ("true", 1)])
def test_a_set_up_command_has_a_timeout_and_leaves_no_process(project, rest, code):
    project.workloads(STEP)
    project.commit()
    options = ("--base-setup", DAEMON.format(project.root) + rest, "--setup-timeout", "5")
    done = project.torchgate(
        "check", "--python", CURRENT_TORCH, "--against", "HEAD", *options, expect=code
    )
    assert ("timed out after 5 s" in done.err) == (code == 3) and alive(project) == []


def test_a_hang_up_during_the_set_up_cleans_up(project, tmp_path):
    project.workloads(STEP)
    project.commit()
    os.mkfifo(tmp_path / "ready")
    setup = DAEMON.format(project.root) + f"echo > {tmp_path}/ready; sleep 600"
    command = ["-m", "torchgate", "check", "--python", CURRENT_TORCH, "--against", "HEAD"]
    process = subprocess.Popen(
        ["env", "--default-signal=HUP", sys.executable, *command, "--base-setup", setup],
        cwd=project.root,
    )
    (tmp_path / "ready").read_text()
    process.send_signal(1)
    assert process.wait() == 130 and alive(project) == []
    assert len(project.git("worktree", "list").splitlines()) == 1
