"""Workloads that misbehave, and environments that lack something."""

import os
import signal
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from fake_github import TOKEN
from harness import CURRENT_TORCH, Project, sources

from torchgate.measure.workers.output import Output

SUITE = """
import ctypes, json, os, subprocess, sys, time

def daemon():
    child = subprocess.Popen(["sleep", "600"], start_new_session=True)
    with open("pids", "a") as pids:
        print(child.pid, os.getpid(), os.getppid(), file=pids)

@workload
def raises():
    return lambda: 1 / 0

@workload
def segfaults():
    if not os.fork():
        time.sleep(600)
    return lambda: ctypes.string_at(0)

@workload(timeout=2)
def hangs():
    daemon()
    return lambda: time.sleep(600)

@workload
def exits():
    return lambda: os._exit(0)

@workload
def quits():
    sys.exit(0)

@workload
def floods():
    while True:
        print("x" * 999)

@workload
def returns_nothing():
    pass

@workload
def cannot_repeat():
    return iter(range(10)).__next__

@workload(env={"OMP_NUM_THREADS": 1, "MINE": "yes"}, warmup=1, steps=3, timing=False)
def healthy():
    assert torch.get_num_threads() == 1
    daemon()
    with open("environ.json", "w") as file:
        json.dump(dict(os.environ), file)
    print("::error::forged ##[error]forged")
    return lambda: open("calls", "a").write(".")
"""


def alive(project):
    pids = (project.root / "pids").read_text().split()
    return [pid for pid in pids if Path("/proc", pid).exists()]


@pytest.fixture(scope="module")
def ran(shared_project):
    shared_project.workloads(SUITE)
    shared_project.write("workloads/syntax.py", "import torch\ndef (:\n")
    shared_project.write("workloads/_private.py", "raise SystemExit")
    secrets = {
        "GITHUB_TOKEN": TOKEN,
        "ALIAS": f"https://{TOKEN}@host",
        "ACTIONS_RUNTIME_TOKEN": "runtime",
    }
    return shared_project.torchgate(
        "run", env=secrets | {"HF_TOKEN": "hf", "GITHUB_ENV": "env"}, expect=3
    )


@pytest.mark.parametrize(
    ("name", "cause", "line"),
    [
        ("raises", "raised ZeroDivisionError: division by zero", 13),
        ("segfaults", "crashed with SIGSEGV", 19),
        ("hangs", "timed out after 2 s", 24),
        ("exits", "exited with status 0", None),
        ("quits", "exited through sys.exit(0)", 32),
        ("floods", "flooded its output", None),
        ("returns_nothing", "must return its step function", None),
        ("cannot_repeat", "raised StopIteration (while timing)", None),
        ("workloads/syntax.py", "raised SyntaxError", 2),
    ],
)
def test_each_failure_is_reported_by_name_with_its_cause(shared_project, ran, name, cause, line):
    error = shared_project.measured()[name]["error"]
    assert cause in error["message"] and cause in ran.err
    assert line == (error["locations"][0]["line"] if error["locations"] else None)


def test_the_others_still_run_and_no_process_is_left(shared_project, ran):
    assert [name for name, each in shared_project.measured().items() if not each["error"]] == [
        "healthy"
    ]
    assert alive(shared_project) == []


def test_the_step_is_called_warmup_plus_steps_times(shared_project, ran):
    assert (shared_project.root / "calls").read_text() == "." * 4


def test_prints_are_bounded_and_inert(ran):
    assert ran.out == "" and len(ran.err) < 100_000
    assert "  | healthy: ::error::forged ## [error]forged\n" in ran.err


def test_workloads_never_see_the_token(shared_project, ran):
    environ = (shared_project.root / "environ.json").read_text()
    assert '"MINE": "yes"' in environ and '"HF_TOKEN"' in environ
    assert "ACTIONS_RUNTIME_TOKEN" not in environ and "GITHUB_ENV" not in environ
    assert TOKEN not in environ + ran.err + (shared_project.root / "snapshot.json").read_text()


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_keeps_results_and_leaves_no_process(project, sent):
    """The first workload keeps one of the two jobs, so the others run in order."""
    project.workloads(SUITE[: SUITE.index("@workload")] + """
@workload
def blocks():
    time.sleep(600)

@workload(timing=False)
def done():
    return lambda: None

@workload(instructions=True, timing=False)
def half_done():
    return lambda: None

@workload
def waits():
    daemon()
    open("ready", "w").close()
    time.sleep(600)
""")  # fmt: skip
    os.mkfifo(project.root / "ready")
    command = [sys.executable, "-m", "torchgate", "run", "--jobs", "2"]
    process = subprocess.Popen(
        command, cwd=project.root, stderr=subprocess.PIPE, text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )  # fmt: skip
    (project.root / "ready").read_text()
    process.send_signal(sent)
    assert process.communicate()[1].endswith("interrupted\n") and process.returncode == 130
    measured = project.measured()
    assert (
        measured["done"]["error"] is None and "interrupted" in measured["waits"]["error"]["message"]
    )
    assert "interrupted" in measured["half_done"]["error"]["message"]
    assert alive(project) == []


MIXED = """
@workload(device="xla", params={"n": [1, 2]})
def lazy(device, n):
    return lambda: torch.ones(1, device=device)

@workload(timing=False)
def eager():
    return lambda: None
"""


def test_no_torch(project, tmp_path):
    project.workloads(MIXED)
    venv.create(tmp_path / "bare", symlinks=True)
    done = project.torchgate("check", "--python", tmp_path / "bare/bin/python", expect=3)
    assert done.out.count("torch is not installed") == 1 and "pip install torch" in done.out


def test_no_torch_xla(project):
    project.workloads(MIXED)
    project.workloads("import torch_xla", "imports_it")
    done = project.torchgate("run", "--python", CURRENT_TORCH, expect=3)
    assert done.err.count("torch_xla is not installed") == 1 and "torch_xla==2.9.0" in done.err
    assert project.measured()["eager"]["error"] is None


def test_a_mismatched_pair(project, tmp_path):
    project.workloads(MIXED)
    site = next(Path(sys.prefix).glob("lib/*/site-packages"))
    for path in [*site.glob("torch_xla*"), *site.glob("_XLAC*")]:
        (tmp_path / path.name).symlink_to(path)
    done = project.torchgate(
        "run", "--python", CURRENT_TORCH, env={"PYTHONPATH": str(tmp_path)}, expect=3
    )
    assert (
        done.err.count("torch_xla does not load beside torch 2.13") == 1
        and "matching pair" in done.err
    )


@pytest.mark.parametrize(
    ("options", "env"), [(("--platform", "TPU"), {}), ((), {"PJRT_DEVICE": "TPU"})]
)
def test_a_missing_tpu_cannot_pass_as_cpu(project, options, env):
    project.workloads(MIXED)
    done = project.torchgate("check", *options, env=env, expect=3, offline=True)
    assert done.out.count("no TPU could be opened") == 1 and "torch_xla[tpu]" in done.out


def test_a_name_used_twice_is_refused_with_both_places(project):
    for file in "ab":
        project.workloads("@workload\ndef same():\n    pass", file)
    done = project.torchgate("run", "--python", CURRENT_TORCH, expect=2)
    assert "workloads/b.py:3: the name 'same' is already used at workloads/a.py:3" in done.err


def test_only_one_process_holds_the_device_even_if_a_file_takes_it_on_import(tmp_path):
    project = Project(tmp_path)
    project.workloads("""
        import fcntl, torch_xla
        lock = open("device.lock", "w")
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        x = torch.ones(2, device=torch_xla.device())

        @workload(device="xla", params={"n": [1, 2]})
        def holds(device, n):
            return lambda: x + n
    """)
    project.torchgate("run", expect=0)
    assert [each["unavailable"] for each in project.measured().values()] == [{}, {}]


def test_a_workload_that_times_out_reports_the_steps_that_it_finished(project):
    project.workloads("""
        import itertools, threading

        @workload(virtual="h100", timeout=8)
        def stuck(device):
            x, steps = torch.ones(4, device=device), itertools.count()
            def step():
                x.sum().item()
                if next(steps) == 5:
                    threading.Event().wait()
            return step
    """)
    (finding,) = project.check(expect=3).findings("stuck")
    assert (finding["status"], finding["message"]) == ("error", "timed out after 8 s")
    assert "It had finished 3 steady steps, with host syncs 3." in finding["details"]
    assert sources(finding)[-1] == "x.sum().item()"


def test_a_progress_bar_leaves_its_last_state_and_is_no_flood():
    output = Output()
    for number in range(200_000):
        output.add(
            f"\r{number:>60}/200000".encode() + b"\n\rinner 1/2\x1b[A" * (number % 1000 == 0)
        )
    output.add(b"\ndone\r\n")
    assert not output.is_flood and output.take().split() == ["199999/200000", "done"]


def test_an_error_in_a_loaders_worker_gives_its_own_message(project):
    project.workloads("""
        @workload(device="cpu")
        def loads():
            loader = torch.utils.data.DataLoader([1], num_workers=1, collate_fn=lambda _: open("gone"))
            return lambda: list(loader)
        """)
    done = project.torchgate("run", "-o", "snapshot.json", expect=3)
    assert (
        "raised FileNotFoundError: [Errno 2] No such file or directory: 'gone'"
        in done.out + done.err
    )
