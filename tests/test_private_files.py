"""A sandboxed workload never changes the user's files, however it ends and whatever the machine allows."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from harness import ROOT, Project

WITHOUT = (sys.executable, ROOT / "tests/restricted.py")
MACHINES = {
    "overlay": (),
    "unprivileged overlay": ("unshare", "--user", "--map-user=1000", "--map-group=1000"),
    "landlock": (*WITHOUT, "unshare"),
    "landlock alone": (*WITHOUT, "unshare,seccomp"),
    "seccomp alone": (*WITHOUT, "unshare,landlock"),
    "nothing": (*WITHOUT, "unshare,seccomp,landlock"),
}
BOTH = ("overlay", "landlock")
LARGE = b"w" * (3 << 20)
SCRIPT = """
import os, pathlib, shutil, subprocess, sys, tempfile, threading, time, torch
{before}
model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(100):
    model(torch.ones(4)).sum().backward()
    optimizer.step()
    {during}
"""
DESTRUCTIVE = """
assert len(open("out/checkpoint/model.bin", "rb").read()) == 3 << 20
assert open("log.txt").read() == "mine"
log = open("log.txt", "a")
torch.save(torch.ones(2), "out/checkpoint/model.bin")
assert torch.load("out/checkpoint/model.bin").tolist() == [1, 1]
with open("data.bin", "r+b") as file:
    file.write(b"x")
assert open("data.bin", "rb").read(2) == b"xw"
subprocess.run("echo child > notes.txt && rm out/config.json", shell=True, check=True)
os.rename("out", "out.old")
assert os.listdir("out.old") == ["checkpoint"]
shutil.rmtree("out.old")
os.makedirs("out/new")
os.chmod("notes.txt", 0o600)
tempfile.TemporaryFile().write(b"scratch")
threading.Timer(0.05, lambda: open("late.txt", "w").close()).start()
"""


@pytest.fixture
def home(tmp_path):
    return Project(tmp_path / "home")


def prepare(project, before="", during="pass"):
    project.write("train.py", SCRIPT.format(before=before, during=during))
    for name in ("log.txt", "notes.txt", "out/config.json"):
        project.write(name, "mine")
    for name in ("data.bin", "out/checkpoint/model.bin"):
        project.write(name, LARGE)
    return state(project)


def state(project):
    paths = (path for path in project.root.rglob("*") if "__pycache__" not in path.parts)
    return {p: (p.stat().st_mode, p.is_file() and p.read_bytes()) for p in paths}


def command(machine, *arguments):
    return [*map(str, MACHINES[machine]), sys.executable, "-m", "torchgate", *map(str, arguments)]


def profile(project, machine, *options, **more):
    return project.run(
        *command(machine, "profile", "--timeout", 60, *options, "--", "train.py"), **more
    )


@pytest.mark.parametrize("machine", [*BOTH, "unprivileged overlay", "seccomp alone"])
def test_each_pass_sees_its_own_writes_and_the_user_sees_none(project, machine):
    before = prepare(project, DESTRUCTIVE, "print(step, file=log, flush=True)")
    done = profile(project, machine, expect=0)
    assert state(project) == before
    assert "train.py:" in done.out
    assert "warning" not in done.err


@pytest.mark.parametrize(
    ("machine", "ending"), list(zip(BOTH, ["time.sleep(600)", "os._exit(0)"], strict=True))
)
def test_nothing_changes_when_the_script_ends_badly(project, machine, ending):
    before = prepare(project, DESTRUCTIVE, ending)
    profile(project, machine, "--timeout", "8", expect=3)
    assert state(project) == before


@pytest.mark.parametrize("machine", BOTH)
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_nothing_changes_when_torchgate_is_stopped(project, tmp_path, machine, number):
    os.mkfifo(pipe := tmp_path / "started")
    before = prepare(project, DESTRUCTIVE, f"open({str(pipe)!r}, 'w').close(); time.sleep(600)")
    # A shell's background job would inherit that SIGINT is ignored.
    words = [
        "env",
        "--default-signal=INT",
        *command(machine, "profile", "--writes", pipe, "train.py"),
    ]
    with subprocess.Popen(words, cwd=project.root) as running:
        pipe.read_text()
        saved = project.write("out/new/saved-meanwhile.txt", "mine")
        running.send_signal(number)
    assert saved.read_text() == "mine"
    assert {p: own for p, own in state(project).items() if "new" not in p.parts} == before


@pytest.mark.parametrize("machine", BOTH)
def test_scripts_that_save_to_one_path_run_side_by_side(project, machine):
    prepare(project, DESTRUCTIVE)
    scripts = (f"torchgate.script('train.py', name='{name}', timing=False)" for name in "ab")
    project.write("workloads/both.py", "\n".join(["import torchgate", *scripts]))
    before = state(project)
    project.run(*command(machine, "update", "--jobs", "2"), expect=0)
    assert {p: own for p, own in state(project).items() if "baselines" not in p.parts} == before


ELSEWHERE = """
import multiprocessing, sqlite3
for folder in map(pathlib.Path, map(os.path.expandvars, {folders})):
    assert sorted(os.listdir(folder)) == ["checkpoint-1", "last.pt"], "an earlier pass left files"
    torch.save(torch.ones(2), folder / "last.pt")
    assert torch.load(folder / "last.pt").tolist() == [1, 1]
    shutil.copytree(folder / "checkpoint-1", folder / "partial")
    os.rename(folder / "partial", folder / "checkpoint-2")
    os.fchmod(os.open(folder / "checkpoint-1/model.bin", os.O_RDONLY), 0o600)
    shutil.rmtree(folder / "checkpoint-1")
    (folder / "latest").symlink_to(folder / "checkpoint-2")
    assert (folder / "latest/model.bin").stat().st_size == 3 << 20
    assert (folder / "latest").resolve() == folder / "checkpoint-2"
    sqlite3.connect(folder / "runs.db").execute("create table runs (loss)")
    subprocess.run(f"echo child >> {{folder}}/log && grep -q child {{folder}}/log", shell=True, check=True)
    assert sorted(os.listdir(folder)) == ["checkpoint-2", "last.pt", "latest", "log", "runs.db"]
batches = torch.utils.data.DataLoader(torch.arange(8), 4, num_workers=1)
assert [each.tolist() for each in batches] == [[0, 1, 2, 3], [4, 5, 6, 7]]
"""


@pytest.mark.parametrize("machine", [*BOTH, "unprivileged overlay", "seccomp alone"])
def test_temporary_folders_shared_memory_and_caches_are_private(project, home, machine):
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as temporary,
        tempfile.TemporaryDirectory(dir="/dev/shm") as shared,
        # A loader's workers make a socket there, whose path must be short.
        tempfile.TemporaryDirectory(dir="/var/tmp") as chosen,
    ):
        inner = home.root / ".cache/mine", home.root / "models", f"{chosen}/out"
        folders = [Project(Path(each)) for each in (temporary, shared, *inner)]
        for each in folders:
            each.write("checkpoint-1/model.bin", LARGE)
            each.write("last.pt", "mine")
        before = list(map(state, folders))
        named = [temporary, shared, "$HOME/.cache/mine", "$HOME/models", f"{chosen}/out"]
        prepare(project, ELSEWHERE.format(folders=named))
        env = {"HOME": str(home.root), "XDG_CACHE_HOME": "", "TMPDIR": chosen}
        done = profile(project, machine, env=env, expect=0)
        assert "warning" not in done.err and "unavailable" not in done.out
        assert list(map(state, folders)) == before
    assert sorted(os.listdir(home.root / ".cache")) == ["mine", "torchgate"]


@pytest.mark.parametrize("machine", BOTH)
def test_a_function_on_a_virtual_chip_and_its_files_first_line_write_privately(project, machine):
    project.workloads("""
        open("imported.txt", "w").write("made up")

        @workload(virtual="h100", writes="kept/")
        def embed(device):
            x = torch.ones(512, 512, device=device)
            for folder in (".", "kept"):
                torch.save((x @ x).cpu(), f"{folder}/embeddings.pt")
            return lambda: x @ x
    """)
    project.run(*command(machine, "profile"), expect=0)
    assert [each for each in project.files() if "workloads" not in each] == ["kept/embeddings.pt"]


def test_a_library_that_writes_on_import_does_so_privately(project, home):
    home.write("site-packages/chatty.py", "import os\nos.system('echo made > ~/settings')")
    project.write("train.py", "import chatty\n" + SCRIPT.format(before="", during="pass"))
    env = {"HOME": str(home.root), "PYTHONPATH": f"{home.root}/site-packages"}
    profile(project, "overlay", env=env, expect=0)
    assert not (home.root / "settings").exists()


@pytest.mark.parametrize("machine", BOTH)
def test_git_works_and_a_deep_link_into_a_temporary_folder_is_private(project, tmp_path, machine):
    saved = Project(tmp_path / "elsewhere").write("best.pt", "mine")
    code = """
open("runs/a/b/latest/best.pt", "w").write("new")
for words in ("status --porcelain", "describe --always --dirty", "rev-parse HEAD"):
    subprocess.run(["git", *words.split()], check=True)
"""
    prepare(project, code)
    project.write("runs/a/b/log", "").with_name("latest").symlink_to(saved.parent)
    project.commit()
    profile(project, machine, expect=0)
    assert saved.read_text() == "mine"


@pytest.mark.parametrize("machine", BOTH)
def test_only_chosen_paths_are_really_written(project, home, machine):
    writes = """
for path in (os.path.expanduser("~/models/a"), "runs/a", "other/a"):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    open(path, "w").write("new")
"""
    prepare(project, writes)
    profile(
        project,
        machine,
        "--writes",
        "runs",
        "--writes",
        "~/models",
        env={"HOME": str(home.root)},
        expect=0,
    )
    assert (home.root / "models/a").read_text() == "new"
    assert (project.root / "runs/a").read_text() == "new"
    assert not (project.root / "other").exists()


def test_instructions_are_counted_in_the_view_too(project):
    before = prepare(project, "log = open('log.txt', 'w')")
    declared = "torchgate.script('train.py', instructions=True, timing=False)"
    project.write("workloads/w.py", f"import torchgate\n{declared}")
    project.torchgate("update", "--no-trace", expect=0)
    assert project.baseline("cpu", "train")["instructions"][0]["total"] > 10_000
    assert before.items() <= state(project).items()


def test_landlock_alone_refuses_a_write_to_data_that_was_not_copied(project):
    before = prepare(project, "open('data.bin', 'r+b').write(b'x')")
    done = profile(project, "landlock alone", "--network", "*", expect=3)
    assert state(project) == before
    assert "data.bin" in done.out and "--writes" in done.out


def test_without_protection_a_script_starts_only_if_the_risk_is_accepted(project):
    before = prepare(project, "open('log.txt', 'w').write('new')")
    done = profile(project, "nothing", expect=3)
    assert "was not started" in done.out and 'writes=["/"] and network=["*"]' in done.out
    done = profile(project, "landlock alone", expect=3)
    assert 'set network=["*"], or' in done.out
    assert state(project) == before
    profile(project, "nothing", "--writes", "/", "--network", "*", expect=0)
    assert (project.root / "log.txt").read_text() == "new"


@pytest.mark.parametrize("machine", BOTH)
def test_the_base_gets_ignored_data_but_no_code_or_build_products(project, machine):
    reads = """
assert os.path.getsize("data.bin") == 3 << 20 and open("cache/tokens.txt").read() == "1 2"
assert all(os.path.exists(name) == (SIDE == "head") for name in ("cache/made.py", "kernel.so"))
assert len(list(pathlib.Path(".").rglob("*.jpg"))) == 1100
open("cache/tokens.txt", "w").write("lost")
"""
    prepare(project, f"SIDE = 'base'{reads}")
    project.write(".gitignore", "data.bin\ncache/\n*.so\n__pycache__\n")
    project.write("workloads/w.py", "import torchgate\ntorchgate.script('train.py', timing=False)")
    project.commit()
    images = (f"cache/cats/{n}.jpg" for n in range(1100))
    for name in ("cache/tokens.txt", "cache/made.py", "kernel.so", *images):
        project.write(name, "1 2")
    project.edit("train.py", "'base'", "'head'")
    project.run(*command(machine, "update"), expect=0)
    done = project.run(*command(machine, "check", "--against", "HEAD", "--format", "json"))
    assert (done.code, [each["rule"] for each in done.findings()]) == (0, ["edit"])
    assert (project.root / "cache/tokens.txt").read_text() == "1 2"


@pytest.mark.parametrize("machine", BOTH)
def test_only_downloaded_weights_last_under_torch_home(project, home, machine):
    before = """
hub = pathlib.Path(torch.hub.get_dir())
assert not (hub / "embeddings.pt").exists(), "an earlier pass left it"
for name in ("embeddings.pt", "checkpoints/weights.pt"):
    torch.save(torch.ones(2), hub / name)
"""
    prepare(project, before)
    profile(project, machine, env={"XDG_CACHE_HOME": str(home.root)}, expect=0)
    kept = [path.name for path in home.root.rglob("*.pt")]
    assert kept == ["weights.pt"]


TREES = """
outside = pathlib.Path({outside!r})
assert len(list(pathlib.Path("data").rglob("*.jpg"))) == 1100
assert subprocess.getoutput("find data out -type f | wc -l") == "1102"
(outside / "index").write_text("made up")
assert [each.name for each in outside.rglob("*.jpg")] == ["a.jpg"]
shutil.copytree("out", "copy", symlinks=True)
assert not os.path.islink("copy/checkpoint/model.bin")
shutil.copytree("package", "snapshot")
shutil.rmtree("package")
shutil.rmtree(outside / "images")
(outside / "run").mkdir()
(outside / "run/loss").write_text("1")
os.symlink(outside / "run", "latest")
assert open("latest/loss").read() == "1"
if not os.listdir("kept"):
    os.symlink(os.path.abspath("log.txt"), "kept/log")
    os.replace("data.bin", "kept/data.bin")
    os.replace("out", "kept/out")
"""


@pytest.mark.parametrize("machine", BOTH)
def test_large_files_and_folders_are_listed_copied_and_moved_as_they_are(project, home, machine):
    home.write("images/a.jpg", "mine")
    for name in ("package/__pycache__/a.pyc", *(f"data/cats/{n}.jpg" for n in range(1100))):
        project.write(name, "mine")
    before = prepare(project, TREES.format(outside=str(home.root)))
    done = profile(project, machine, "--writes", "kept/", "--phase-budget", "0", expect=0)
    assert "warning" not in done.err and list(home.files()) == ["images/a.jpg"]
    assert {p: own for p, own in state(project).items() if "kept" not in p.parts} == before
    assert (project.root / "kept/log").readlink() == project.root / "log.txt"
    for name in ("data.bin", "out/checkpoint/model.bin"):
        moved = project.root / "kept" / name
        assert moved.resolve() == moved and moved.read_bytes() == LARGE
