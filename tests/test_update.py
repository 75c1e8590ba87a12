"""What `update` and `init` write, and what they leave alone."""

import ast
import shlex
from dataclasses import replace

import pytest
from builders import result, site, snapshot, timed


def update(project, *results, flags=()):
    project.write(".gitignore", "snapshot.json\n")
    return project.cli("update", project.snapshot(snapshot(*results)), *flags)


@pytest.fixture(params=["merge", "diff3"])
def conflicted(project, request):
    update(project, result("a", timing=timed(1e-3)), result("b"))
    project.edit("baselines/xla-cpu/a.yaml", "steps:", "note: Why it is so.\nsteps:")
    project.commit()
    for branch, syncs in (("other", 1), ("mine", 2)):
        project.git("checkout", "--quiet", "-b", branch, "main")
        update(project, result("a", counts={"host_syncs": syncs}), result("b"))
        project.edit("baselines/xla-cpu/a.yaml", "Why it is so.", f"From {branch}.")
        project.commit()
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    project.run(
        "git", *identity, "-c", f"merge.conflictStyle={request.param}", "merge", "other", expect=1
    )
    return project


def test_a_conflicted_baseline_is_regenerated_with_both_notes(conflicted):
    now = result("a", counts={"host_syncs": 2}), result("b")
    refused = conflicted.cli("check", conflicted.snapshot(snapshot(*now)))
    assert refused.code == 2 and "torchgate update -k a" in refused.err
    done = update(conflicted, *now)
    assert (done.code, done.out.split()[0]) == (0, "regenerated")
    baseline = conflicted.baseline("xla-cpu", "a")
    assert baseline["note"] == "From mine.\nFrom other." and baseline["timing"]
    assert conflicted.cli("check", "snapshot.json").code == 0


def test_a_conflict_does_not_stop_another_workload(conflicted):
    before = conflicted.files("baselines")["baselines/xla-cpu/a.yaml"]
    done = update(conflicted, result("a"), result("b", counts={"executions": 2}), flags=("-k", "b"))
    assert done.code == 0 and "changed baselines/xla-cpu/b.yaml" in done.out and "-k a" in done.out
    assert conflicted.cli("check", "snapshot.json", "-k", "b").code == 0
    assert conflicted.files("baselines")["baselines/xla-cpu/a.yaml"] == before


def test_a_refactor_rewrites_nothing_until_a_judged_figure_moves(project):
    old = result(
        sites=(site(3, "y = f(x)", ops=1),), graphs=("a",), cost={"flops": 8, "python_calls": 200}
    )
    update(project, old)
    before = project.files("baselines")
    moved = replace(
        old,
        sites=(site(9, "z = f(x)", function="helper", ops=1),),
        graphs=("b",),
        cost={"flops": 8, "python_calls": 203},
    )
    assert update(project, moved).out == "the baselines are up to date\n"
    assert project.files("baselines") == before and project.cli("check", "snapshot.json").code == 0
    update(project, replace(moved, cost={"flops": 8, "python_calls": 900}))
    baseline = project.baseline("xla-cpu", "step")
    assert baseline["cost"]["python_calls"] == 900 and "helper" in baseline["sites"][0]


def test_a_linked_baseline_stays_a_link(project):
    update(project, result())
    link = project.root / "baselines/xla-cpu/step.yaml"
    link.symlink_to(link.rename(project.root / "shared.yaml"))
    assert update(project, result(counts={"host_syncs": 1})).code == 0
    assert link.is_symlink() and "host_syncs: 8" in (project.root / "shared.yaml").read_text()


def test_a_failed_update_lists_what_it_had_written(project):
    project.write("baselines/xla-tpu", "a file in the folder's place")
    done = update(project, result("a"), result("b", "xla-tpu"))
    assert (
        done.code == 2 and "created baselines/xla-cpu/a.yaml" in done.out and "xla-tpu" in done.err
    )


def declared(project):
    (file,) = project.root.glob("workloads/*.py")
    call = ast.parse(file.read_text()).body[-1].value
    return ast.literal_eval(call.args[0]), {
        each.arg: ast.literal_eval(each.value) for each in call.keywords
    }


@pytest.mark.parametrize(
    ("files", "typed", "device"),
    [
        ({"train.py": "import torch"}, ["train.py"], "cpu"),
        (
            {"train.py": "from lib import util", "lib/util.py": "import torch_xla.core"},
            ["train.py"],
            "xla",
        ),
        (
            {"train.py": "if args.tpu:\n    import torch_xla"},
            ["train.py", "--device", "cpu"],
            "cpu",
        ),
        ({"train.py": "if args.tpu:\n    import torch_xla"}, ["train.py", "--device=xla"], "xla"),
        (
            {"train.py": "import torch", "other.py": "import torch_xla"},
            ["train.py", "a b", '"$x'],
            "cpu",
        ),
        (
            {"pkg/train.py": "from . import util", "pkg/util.py": "import torch_tpu"},
            ["-m", "pkg.train"],
            "tpu",
        ),
    ],
)
def test_init_declares_the_script_on_the_device_that_its_code_uses(project, files, typed, device):
    for name, text in files.items():
        project.write(name, text)
    assert project.cli("init", *typed).code == 0
    command, options = declared(project)
    assert (shlex.split(command), options) == (typed, {"name": "train", "device": device})


def test_init_passes_options_on(project):
    project.write("train.py", "")
    project.cli("init", "--ranks", "8", "--step", "train:step", "train.py", "--ranks", "2")
    assert declared(project) == (
        "train.py --ranks 2",
        {"name": "train", "device": "cpu", "step": "train:step", "ranks": 8},
    )


@pytest.mark.parametrize(("file", "device"), [("src/a.py", "xla"), ("env/lib/a.py", "cpu")])
def test_init_without_a_script_reads_the_project_and_not_what_is_installed(project, file, device):
    project.write("env/pyvenv.cfg", "")
    project.write(file, "import torch_xla")
    project.cli("init")
    assert f'device="{device}"' in (project.root / "workloads/train_step.py").read_text()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"", b"snapshots/\n"),
        (b"a", b"a\nsnapshots/\n"),
        (b"a\r\n", b"a\r\nsnapshots/\r\n"),
        (b"/snapshots\r\n",) * 2,
    ],
)
def test_init_ignores_snapshots_once(project, old, new):
    project.write(".gitignore", old)
    project.cli("init")
    project.cli("init")
    assert project.files()[".gitignore"] == new


def test_init_knows_the_modules_in_the_folders_above_a_script(project):
    project.write("examples/shared.py", "import torch, not_installed\n")
    project.write(
        "examples/fsdp/train.py", "import sys\nsys.path.append('examples')\nimport shared\n"
    )
    assert "pip install: not_installed\n" in project.cli("init", "examples/fsdp/train.py").out
