"""Base against head through real git and real processes, on a clock that the steps control."""

import os
import shlex
import sys
import venv
from pathlib import Path

import pytest
from harness import CLOCK, CURRENT_TORCH, Project

SUITE = """
import clock, library

@workload
def timed():
    return lambda: clock.spend(library.COST)

@workload(timing=False)
def counted():
    x = torch.ones(1)
    return lambda: [x.item() for _ in range(library.SYNCS)]
"""


def library(project, cost=100e-6, syncs=0, folder="src"):
    project.write(f"{folder}/library/__init__.py", f"COST = {cost}\nSYNCS = {syncs}\n")


def check(project, *options, **more):
    return project.check("--python", CURRENT_TORCH, "--against", "HEAD", *options, **more)


@pytest.fixture
def repository(project):
    project.write("clock.py", CLOCK)
    project.workloads(SUITE)
    library(project)
    project.torchgate("update", "--python", CURRENT_TORCH, expect=0)
    project.commit()
    return project


def test_a_slowdown_fails_is_accepted_and_stays_accepted_for_that_change_only(repository):
    library(repository, cost=106e-6)
    repository.write("staged.txt", "staged")
    repository.git("add", "staged.txt")
    before = repository.files(), (repository.root / ".git/index").read_bytes()
    (finding,) = check(repository, expect=1).findings("timed")
    assert (repository.files(), (repository.root / ".git/index").read_bytes()) == before
    assert len(repository.git("worktree", "list").splitlines()) == 1
    assert finding["timing"]["lower"] == pytest.approx(1.06, abs=1e-3)
    repository.torchgate(*shlex.split(finding["accept"])[1:], expect=0)
    notes = check(repository, expect=0).findings("timed")
    assert sorted((each["rule"], each["excuse"]) for each in notes) == [
        ("edit", ""),
        ("timing", "accepted"),
    ]
    repository.commit()
    library(repository, cost=112e-6)
    check(repository, expect=1)


def test_what_the_base_had_is_excused_and_travels_in_the_snapshot(repository, tmp_path):
    library(repository, syncs=1)
    repository.commit()
    repository.workloads("@workload\ndef added():\n    return lambda: None", "added")
    repository.torchgate(
        "run", "--python", CURRENT_TORCH, "--against", "HEAD", "-o", tmp_path / "s.json", expect=0
    )
    done = Project(tmp_path).check("s.json", "--baselines", repository.root / "baselines")
    assert [(each["status"], each["excuse"]) for each in done.findings("counted")] == [
        ("note", "base")
    ]
    assert "the base lacks this workload" in done.findings("added", "note")[0]["message"]


def test_a_base_that_needs_building(repository):
    repository.write(".gitignore", "built.py")
    repository.edit("workloads/suite.py", "import clock", "import built, clock")
    repository.write("built.py", "")
    repository.commit()
    library(repository, syncs=1)
    done = check(repository, expect=1)
    assert (
        "the base cannot run it: raised ModuleNotFoundError"
        in done.findings("counted", "note")[0]["message"]
    )
    built = check(
        repository,
        "--base-setup",
        'test -z "$GITHUB_TOKEN" && touch built.py',
        env={"GITHUB_TOKEN": "token"},
    )
    assert [each["rule"] for each in built.findings()] == ["host-sync"]


def test_whole_processes_alternate_on_an_exclusive_device(repository, tmp_path):
    holding = f"""
        import clock, fcntl, library
        held = []
        @workload
        def timed():
            held.append(open({str(tmp_path / "device")!r}, "w"))
            fcntl.lockf(held[-1], fcntl.LOCK_EX | fcntl.LOCK_NB)
            return lambda: clock.spend(library.COST)
    """
    repository.workloads(holding)
    repository.commit()
    library(repository, cost=110e-6)
    (finding,) = check(repository, "-k", "timed", "--pairing", "alternate", expect=1).findings(
        "timed", "regression"
    )
    assert finding["timing"]["ratio"] == pytest.approx(1.1, abs=1e-3)
    assert "BlockingIOError" in check(repository, "-k", "timed", "--pairing", "interleave").out


def environment_with(project, files):
    """A venv inside the checkout that sees torch, and holds an install of the project."""
    venv.create(project.root / ".venv", symlinks=True)
    site = next(project.root.glob(".venv/lib/*/site-packages"))
    torch = next(Path(CURRENT_TORCH).parents[1].glob("lib/*/site-packages"))
    for name, text in ({"torch.pth": str(torch)} | files).items():
        project.write(os.path.relpath(site / name, project.root), text)
    return ("--python", project.root / ".venv/bin/python", "--against", "HEAD", "-k", "timed")


FINDER = """
import importlib.util, sys
class Finder:
    def find_spec(self, name, path=None, target=None):
        if name == "library":
            return importlib.util.spec_from_file_location(name, "ROOT/python/library/__init__.py")
sys.meta_path.insert(0, Finder())
"""


@pytest.mark.parametrize("kind", ["path", "finder", "copy"])
def test_an_install_of_the_head_never_stands_in_for_the_base(project, kind):
    project.write("clock.py", CLOCK)
    project.write(".gitignore", ".venv")
    project.workloads(SUITE)
    library(project, folder="python")
    project.commit()
    library(project, cost=110e-6, folder="python")
    installs = {
        "path": {"library.pth": str(project.root / "python")},
        "finder": {
            "hook.py": FINDER.replace("ROOT", str(project.root)),
            "library.pth": "import hook",
        },
        "copy": {
            "library.py": "COST = 110e-6",
            "library-1.dist-info/METADATA": "Name: library\nVersion: 1",
            "library-1.dist-info/top_level.txt": "library",
            "library-1.dist-info/direct_url.json": f'{{"url": "{project.root.as_uri()}", "dir_info": {{}}}}',
        },
    }
    done = project.check(*environment_with(project, installs[kind]))
    if kind == "copy":
        assert "installed copy of library" in done.findings("timed", "note")[0]["message"]
    else:
        assert done.findings("timed", "regression")[0]["timing"]["ratio"] == pytest.approx(
            1.1, abs=1e-3
        )


@pytest.mark.parametrize("how", ["wheel", "path", "child"])
@pytest.mark.parametrize("edited", [True, False], ids=["edited", "untouched"])
def test_a_base_that_uses_what_the_change_edits_excuses_nothing(project, how, edited):
    source = project.root / "python/library/__init__.py"
    reads = {
        "wheel": "from library import SYNCS",
        "path": f"exec(open({str(source)!r}).read())",
        "child": f"import subprocess; exec(subprocess.check_output('cat {source}', shell=True))",
    }
    project.write(".gitignore", ".venv")
    project.workloads(
        f"{reads[how]}\n" + SUITE[SUITE.index("@workload(timing") :].replace("library.", "")
    )
    stored = "version: 1\nsteps: 8\ncounters: {host_syncs: 0}\nmethods: {host_syncs: 3}"
    project.write("baselines/cpu/counted.yaml", stored)
    library(project, syncs=0 if edited else 1, folder="python")
    project.commit()
    library(project, syncs=1, folder="python")
    project.write("notes.txt", "another edit")
    python = environment_with(project, {"library/__init__.py": source.read_text()})[:4]
    done = project.check(*python, expect=int(edited))
    assert ("excuses nothing" in done.out) == edited


def test_undoing_the_bases_gain_fails_until_it_is_accepted(repository):
    library(repository, syncs=1)
    repository.torchgate("update", "--python", CURRENT_TORCH, "-k", "counted", expect=0)
    library(repository, syncs=0)
    repository.commit()
    library(repository, syncs=1)
    (finding,) = check(repository, "-k", "counted", expect=1).findings("counted")
    repository.torchgate(*shlex.split(finding["accept"])[1:], expect=0)
    (edit,) = check(repository, "-k", "counted", expect=0).findings("counted")
    assert "accepts host_syncs" in edit["details"]


def test_two_torch_builds(project):
    project.write("clock.py", CLOCK)
    project.workloads("""
        import clock
        @workload
        def timed():
            cost = 1e-4 if torch.__version__.startswith("2.9") else 2e-4
            return lambda: clock.spend(cost)
    """)
    done = project.check("--python", CURRENT_TORCH, "--against-python", sys.executable)
    (finding,) = done.findings("timed", "regression")
    assert (
        finding["timing"]["ratio"] == pytest.approx(2, abs=1e-2)
        and "torch 2.9.0" in finding["details"][0]
    )


def test_bisect_skips_commits_that_do_not_run(repository):
    good = repository.git("rev-parse", "HEAD")
    commits = []
    for number, syncs in enumerate([0, 0, "(", 0, 1, 1, 1]):
        library(repository, syncs=syncs)
        commits.append(repository.commit(f"change {number}"))
    repository.write("uncommitted.txt", "mine")
    before = repository.files()
    done = repository.torchgate(
        "bisect", good, "HEAD", "-k", "counted", "--python", CURRENT_TORCH, expect=0
    )
    assert f"first bad commit:\n{commits[4]} change 4" in done.out and "x.item()" in done.out
    assert f"{commits[2][:12]} skip" in done.err
    assert repository.files() == before and repository.git("rev-parse", "HEAD") == commits[-1]
    assert len(repository.git("worktree", "list").splitlines()) == 1


def test_bisect_follows_a_slowdown(repository):
    good = repository.git("rev-parse", "HEAD")
    commits = []
    for cost in (100e-6, 120e-6, 120e-6):
        library(repository, cost=cost)
        commits.append(repository.commit())
    done = repository.torchgate(
        "bisect", good, "HEAD", "-k", "timed", "--python", CURRENT_TORCH, expect=0
    )
    assert done.out.splitlines()[1].startswith(commits[1])
