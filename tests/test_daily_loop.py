"""`check --watch`, `--jobs` and progress."""

import json
import os
import subprocess
import sys
import threading

import psutil
from harness import Project

from torchgate.measure.watch.changes import Changes
from torchgate.measure.workers import progress
from torchgate.measure.workers.reads import Reads

MODEL = "import torch\ndef forward(x):\n    return x @ x\n"
FIRST = "import model\n@workload(timing=False)\ndef first():\n    x = torch.ones(8, 8)\n    return lambda: model.forward(x)"
SECOND = """
@workload(timing=False)
def second():
    x = torch.ones(int(open("size.txt").read()), 64)
    return lambda: x @ x.T
"""


def test_each_edit_gets_the_verdict_of_a_cold_check(project, tmp_path):
    project.write("model.py", MODEL)
    project.write("size.txt", "8")
    project.workloads(FIRST, "first")
    project.workloads(SECOND, "second")
    project.torchgate("update", expect=0)
    command = [sys.executable, "-m", "torchgate", "check", "--watch", "--format", "json"]
    with (
        open(tmp_path / "log", "w") as log,
        subprocess.Popen(command, cwd=project.root, stdout=subprocess.PIPE, stderr=log) as watcher,
    ):

        def verdict_after(name, text):
            # Whole, since half a file would get a verdict of its own.
            (tmp_path / "new").write_text(text)
            os.replace(tmp_path / "new", project.root / name)
            return json.loads(watcher.stdout.readline())

        try:
            assert json.loads(watcher.stdout.readline())["verdict"] == "pass"
            slow = verdict_after("model.py", MODEL.replace("x @ x", "(x @ x).sum().item()"))
            assert slow["verdict"] == "fail" and slow == project.check().report
            assert (tmp_path / "log").read_text().count("second (cpu)\n") == 1
            broken = verdict_after("model.py", "def forward(")
            assert (
                broken["verdict"] == "error" and "SyntaxError" in broken["findings"][0]["message"]
            )
            assert verdict_after("model.py", MODEL)["verdict"] == "pass"
            larger = verdict_after("size.txt", "16")
            assert (larger["findings"][0]["workload"], larger["findings"][0]["rule"]) == (
                "second",
                "flops",
            )
            assert verdict_after("torchgate.yml", "tolerance: 1")["verdict"] == "error"
            assert (
                verdict_after("torchgate.yml", "severities: {flops: note, memory: note}")["verdict"]
                == "pass"
            )
            family = psutil.Process(watcher.pid).children(recursive=True)
        finally:
            watcher.terminate()
    assert watcher.returncode == 130 and not any(each.is_running() for each in family)


def reads_of(project, *names):
    reads = Reads("/nowhere")
    reads.add(str(project.root / name) for name in names)
    return reads


def test_what_a_run_writes_does_not_start_runs_for_ever(project):
    for name in ("log.txt", "model.py", ".venv/a.py", "env/pyvenv.cfg"):
        project.write(name, "")
    changes = Changes(project.root, [], [project.root / "report.html"])
    reads = reads_of(project, "log.txt", "model.py")
    reads.written.add(str(project.root / "log.txt"))
    for name in ("runs/1.txt", "report.html", ".venv/a.py", "env/b.py", ".model.py.swp", "log.txt"):
        project.write(name, "first")
    project.write("model.py", "second")
    assert changes.after_run([reads]) == {"model.py"}


def test_a_file_that_is_saved_during_every_run_is_an_edit_every_time(project):
    inputs = [project.root / "torchgate.yml", project.root / "baselines"]
    inputs[1].mkdir()
    changes = Changes(project.root, inputs, [])
    edited = {"torchgate.yml", "baselines/a.yaml", ".data/sizes.txt"}
    for text in ("new", "again", "and again"):
        reads = reads_of(project, ".data/sizes.txt")
        for name in (*edited, f"logs/{text}/hparams.yaml"):
            project.write(name, text)
        assert changes.after_run([reads]) == edited


ELSEWHERE = """
import os, helper
@workload(timing=False, steps=2)
def sized():
    paths = ["linked/size", ".hidden/size", os.environ["OUTSIDE"]]
    x = torch.ones(helper.SIZE * sum(int(open(path).read()) for path in paths), 64)
    return lambda: x @ x.T
"""


def test_the_watcher_sees_whatever_a_workload_read(project, tmp_path):
    outside = Project(tmp_path / "outside")
    sizes = [outside.write(name, "4") for name in ("data/size", "size")]
    sizes.append(project.write(".hidden/size", "4"))
    helper = outside.write("lib/helper.py", "SIZE = 4")
    (project.root / "linked").symlink_to(outside.root / "data")
    project.workloads(ELSEWHERE)
    env = {"OUTSIDE": str(sizes[1]), "PYTHONPATH": str(helper.parent)}
    project.torchgate("update", expect=0, env=env)
    command = [sys.executable, "-m", "torchgate", "check", "--watch", "--format", "json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen(command, cwd=project.root, env=os.environ | env, **pipes) as watcher:

        def verdict():
            return json.loads(watcher.stdout.readline())["verdict"]

        def save(path, text):
            (tmp_path / "new").write_text(text)
            os.replace(tmp_path / "new", path)

        try:
            assert verdict() == "pass"
            for path in (*sizes, helper):
                before = path.read_text()
                save(path, before + "0")
                assert verdict() == "fail", path
                save(path, before)
                assert verdict() == "pass", path
        finally:
            watcher.terminate()


COUNTING = """
import os, pathlib, psutil
@workload(timing=False, steps=2)
def NAME():
    checker = next(p for p in psutil.Process().parents() if "--jobs" in p.cmdline())
    with open(os.environ["COUNTS"], "a") as file:
        print(len(checker.children(recursive=True)), file=file)
    x = torch.randn(SIZE, SIZE)
    return lambda: (x @ x).sum().item()
"""


def test_jobs_give_the_same_figures_with_few_processes(project, tmp_path):
    for n in range(12):
        project.workloads(COUNTING.replace("NAME", f"w{n}").replace("SIZE", str(n + 2)), f"w{n}")
    results = []
    for jobs in (1, 3):
        counts = tmp_path / f"counts{jobs}"
        project.torchgate("run", "--jobs", jobs, env={"COUNTS": str(counts)}, expect=0)
        results.append(project.measured())
        assert max(map(int, counts.read_text().split())) <= 5 + 2 * jobs
    assert results[0] == results[1] and list(results[0]) == list(results[1])


def test_long_work_says_its_pass_and_its_time(monkeypatch):
    monkeypatch.setattr(progress, "FIRST_REMINDER", 0.001)
    heard = threading.Event()
    lines = []

    def say(line):
        lines.append(line)
        if "tracing" in line:
            heard.set()

    with progress.Progress(say).doing("train (cpu)", "counting") as now:
        now("tracing")
        heard.wait()
    assert lines[-1].startswith("  train (cpu): tracing, ") and lines[-1].endswith(" s so far")


def test_watch_takes_no_snapshot(project):
    done = project.cli("check", "--watch", "snapshot.json")
    assert done.code == 2 and "takes no snapshot" in done.err
