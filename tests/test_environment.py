"""What a workload's process, and the workflow that `init` writes, are given."""

import sys
from importlib.metadata import version

import yaml
from harness import ROOT
from test_private_files import SCRIPT

from torchgate.measure.workers import environ


def test_only_the_actions_own_inputs_are_taken_from_a_workload():
    own = {"INPUT_DIR": "data", "INPUT_MODE": "train"}
    assert environ.without_secrets(own | {"INPUT_GITHUB-TOKEN": "secret"}) == own
    in_action = environ.without_secrets(own | {"GITHUB_ACTION_PATH": "/action"})
    assert {"INPUT_DIR", "INPUT_MODE"} & in_action.keys() == {"INPUT_DIR"}
    assert set(environ.ACTION_INPUTS) == set(
        yaml.safe_load((ROOT / "action.yml").read_text())["inputs"]
    )


def installed_by_workflow(project):
    workflow = yaml.safe_load((project.root / ".github/workflows/torchgate.yml").read_text())
    [install] = (step["run"] for step in workflow["jobs"]["gate"]["steps"] if "run" in step)
    assert install.split()[:3] == ["pip", "install", "--no-cache-dir"]
    return install.split()[3:], workflow


def pins(*names):
    return [f"{name}=={version(name).partition('+')[0]}" for name in names]


def test_the_workflow_pins_what_the_script_imports(project):
    project.write(
        "train.py", "import json, torch, parts.model, not_here\nif torch:\n    import wandb"
    )
    project.write("parts/model.py", "import yaml\nfrom transformers import Trainer")
    done = project.cli("init", "train.py")
    assert installed_by_workflow(project)[0] == pins("numpy", "PyYAML", "torch", "transformers")
    assert "pip install: not_here\n" in done.out


def test_the_workflow_has_this_python_the_main_branch_and_what_is_imported_late(project):
    project.write("train.py", SCRIPT.format(before="", during="__import__('markdown_it')"))
    project.git("init", "--quiet", "--initial-branch=trunk")
    project.torchgate("init", "train.py", expect=0)
    packages, workflow = installed_by_workflow(project)
    assert packages == pins("markdown-it-py", "mdurl", "numpy", "torch")
    assert workflow[True]["push"] == {"branches": ["trunk"]}
    python = workflow["jobs"]["gate"]["steps"][1]["with"]["python-version"]
    assert python == "{}.{}".format(*sys.version_info)
