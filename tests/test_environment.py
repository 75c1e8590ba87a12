"""What a workload's process, and the workflow that `init` writes, are given."""

from importlib.metadata import version

import yaml
from harness import ROOT

from torchgate.measure.workers import environ


def test_only_the_actions_own_inputs_are_taken_from_a_workload():
    own = {"INPUT_DIR": "data", "INPUT_MODE": "train"}
    assert environ.without_secrets(own | {"INPUT_GITHUB-TOKEN": "secret"}) == own
    in_action = environ.without_secrets(own | {"GITHUB_ACTION_PATH": "/action"})
    assert {"INPUT_DIR", "INPUT_MODE"} & in_action.keys() == {"INPUT_DIR"}
    assert set(environ.ACTION_INPUTS) == set(
        yaml.safe_load((ROOT / "action.yml").read_text())["inputs"]
    )


def test_the_workflow_pins_what_the_script_imports(project):
    project.write(
        "train.py", "import json, torch, parts.model, not_here\nif torch:\n    import wandb"
    )
    project.write("parts/model.py", "import yaml\nfrom transformers import Trainer")
    done = project.cli("init", "train.py")
    steps = yaml.safe_load((project.root / ".github/workflows/torchgate.yml").read_text())
    [install] = (step["run"] for step in steps["jobs"]["gate"]["steps"] if "run" in step)
    names = ("torch", "PyYAML", "transformers", "accelerate")
    assert install.split()[2:] == [f"{name}=={version(name).partition('+')[0]}" for name in names]
    assert "pip install: not_here\n" in done.out
