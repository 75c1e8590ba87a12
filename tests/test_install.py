"""A new user's first minutes, with torchgate installed apart from the checkout and from torch."""

import shutil
import sys

import pytest
from harness import ROOT, Project

PACKAGED = ("checker", "pyproject.toml", "README.md", "LICENSE")
OFFLINE = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(ROOT / ".tools/wheels")}


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_from_init_to_a_caught_regression(project, tmp_path, origin):
    source = Project(tmp_path / "source")
    for name in PACKAGED:
        if (ROOT / name).is_dir():
            shutil.copytree(
                ROOT / name,
                source.root / name,
                ignore=shutil.ignore_patterns("*.egg-info", "__pycache__"),
            )
        else:
            shutil.copy(ROOT / name, source.root)
    source.commit()
    package = f"git+{source.root.as_uri()}"
    if origin == "wheel":
        source.run(sys.executable, "-m", "pip", "wheel", "--no-deps", ".", env=OFFLINE, expect=0)
        (package,) = source.root.glob("*.whl")
    source.run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "tool", expect=0)
    pip = (sys.executable, "-m", "pip", "--python", tmp_path / "tool/bin/python")
    source.run(*pip, "install", "--no-compile", package, env=OFFLINE, expect=0)
    shutil.rmtree(source.root)

    def torchgate(*arguments, expect=0):
        env = {"PATH": f"{sys.prefix}/bin:/usr/bin:/bin"}
        return project.run(tmp_path / "tool/bin/torchgate", *arguments, env=env, expect=expect).out

    assert torchgate("init").count("created") == 3
    assert "created baselines/cpu/train_step.yaml" in torchgate("update", "--no-timing")
    project.edit("workloads/train_step.py", "return loss\n", "return loss.item()\n")
    before = project.files()
    assert torchgate("init").count("kept") == 3 and project.files() == before
    assert "workloads/train_step.py:22" in torchgate(
        "check", "--no-timing", "--format", "html" if origin == "git" else "text", expect=1
    )


def test_list_shows_the_state_of_each_baseline(project):
    project.workloads("@workload(params={'n': [1, (2, 3), torch.float16]})\ndef a(n):\n    pass")
    for name in ("cpu/a[n=1]", "cpu/gone", "xla-tpu/far"):
        project.write(f"baselines/{name}.yaml", "version: 1")
    rows = [
        " ".join(line.split()) for line in project.torchgate("list", expect=0).out.splitlines()[1:]
    ]
    assert rows == [
        "a[n=1] cpu recorded, 0 timings workloads/suite.py:3",
        "a[n=2x3] cpu no baseline workloads/suite.py:3",
        "a[n=float16] cpu no baseline workloads/suite.py:3",
        "gone cpu no workload",
        "far xla-tpu recorded, 0 timings",
    ]


@pytest.mark.parametrize(
    "command", ["init", "stub", "list", "run", "check", "update", "import", "bisect", "comment"]
)
def test_help_has_examples(project, command):
    assert f"torchgate {command}" in project.cli(command, "--help").out.partition("Example")[2]
