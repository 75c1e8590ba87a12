"""action.yml, the workflows and their documentation agree, and pass the linters."""

import json
import re
import sys
from pathlib import Path

import pytest
import yaml
from builders import result, snapshot
from harness import ROOT, Project

from torchgate.cli import flags, run
from torchgate.github import artifacts
from torchgate.github.gate import Gate
from torchgate.github.inputs import MAX_JOBS, Inputs
from torchgate.model.errors import InputError

TEXT = (ROOT / "action.yml").read_text()
ACTION = yaml.safe_load(TEXT)
WORKFLOWS = [*ROOT.glob(".github/workflows/*.yml"), *ROOT.glob("examples/workflows/*.yml")]
BIN = Path(sys.executable).parent


def documented(heading):
    page = (ROOT / "docs/action.md").read_text()
    return page.partition(f"## {heading}\n")[2].partition("\n## ")[0]


def test_inputs_and_outputs_are_documented_with_their_defaults():
    for kind in ("inputs", "outputs"):
        assert [name for name in ACTION[kind] if f"`{name}`" not in documented(kind.title())] == []
    rows = re.findall(r"^\| `([\w-]+)`.*? \|\s*`?(.*?)`?\s*\|", documented("Inputs"), re.MULTILINE)
    assert rows and all(ACTION["inputs"][name]["default"] == default for name, default in rows)


def test_every_input_is_used_and_none_is_misspelt():
    assert set(re.findall(r"inputs\.([\w-]+)", TEXT)) == ACTION["inputs"].keys()
    for variable, name in re.findall(r"TORCHGATE_(\w+): \$\{\{ inputs\.([\w-]+)", TEXT):
        assert variable == name.upper().replace("-", "_")


def test_no_expression_reaches_a_shell_and_measuring_has_no_token():
    steps = ACTION["runs"]["steps"]
    assert not [step for step in steps if "${{" in step.get("run", "")]
    assert [step["name"] for step in steps if "github-token" in str(step)] == [
        "Find the base",
        "Comment",
    ]


@pytest.mark.parametrize("path", WORKFLOWS, ids=lambda path: path.name)
def test_workflows_pin_actions_and_use_real_inputs(path):
    for job in yaml.safe_load(path.read_text())["jobs"].values():
        for step in job["steps"]:
            uses = step.get("uses", "")
            if uses == "./" or "torchgate" in uses:
                assert step.get("with", {}).keys() <= ACTION["inputs"].keys()
            elif uses:
                assert re.search(r"@[0-9a-f]{40}$", uses)


def test_the_schemas_and_zizmor_pass(project):
    Project(ROOT).run(
        BIN / "check-jsonschema",
        "--builtin-schema",
        "vendor.github-actions",
        "action.yml",
        expect=0,
    )
    project.write("action.yml", TEXT)
    for path in WORKFLOWS:
        project.write(
            f".github/workflows/{path.parent.parent.name}-{path.name}",
            path.read_text().replace("@COMMIT", "@" + "0" * 40),
        )
    done = project.run(BIN / "zizmor", "--offline", "--strict-collection", ".", expect=0)
    assert "No findings" in done.out


@pytest.mark.parametrize("name", ["fork-measure", "matrix", "simple"])
def test_a_required_check_also_runs_in_a_merge_queue(name):
    workflow = yaml.safe_load((ROOT / f"examples/workflows/{name}.yml").read_text())
    assert "merge_group" in workflow[True]  # YAML reads the key `on` as true.
    for job in workflow["jobs"].values():
        condition = job.get("if", "")
        assert "pull_request" not in condition or "'merge_group' ||" in condition


def test_jobs_means_what_the_flag_does():
    def jobs(text):
        return flags.options(Inputs({"TORCHGATE_JOBS": text}).measuring()).jobs

    (step,) = (step for step in ACTION["runs"]["steps"] if step.get("id") == "measure")
    assert step["env"]["TORCHGATE_JOBS"] == "${{ inputs.jobs }}"
    assert (jobs(" 3 "), jobs("")) == (3, flags.options({}).jobs)
    assert [each.type.max for each in run.command.params if each.name == "jobs"] == [MAX_JOBS]
    for text in ("0", "-1", "1.5", "auto", "257"):
        with pytest.raises(InputError, match="the input jobs must be a number from 1 to 256"):
            jobs(text)


def test_init_writes_the_simplest_example(project):
    project.cli("init", "--device", "xla")
    written = (project.root / ".github/workflows/torchgate.yml").read_text()
    example = (ROOT / "examples/workflows/simple.yml").read_text()
    assert written == example.replace('"3.11"', '"{}.{}"'.format(*sys.version_info))


@pytest.fixture
def judge(project, tmp_path):
    def run(*snapshots, event=None):
        for number, each in enumerate(snapshots):
            project.snapshot(each, f"given/{number}.json")
        env = {
            "GITHUB_EVENT_PATH": str(project.write("event.json", json.dumps(event or {}))),
            "GITHUB_REPOSITORY": "o/r",
            "GITHUB_RUN_ID": "9",
            "GITHUB_OUTPUT": str(tmp_path / "output"),
            "GITHUB_STEP_SUMMARY": str(tmp_path / "summary"),
        }
        inputs = {
            "MODE": "report",
            "FOLDER": str(tmp_path),
            "SNAPSHOTS": "given",
            "BASELINES": "baselines",
            "UPLOAD": "true",
        }
        assert (
            project.cli(
                "action", "judge", env=env | {f"TORCHGATE_{k}": v for k, v in inputs.items()}
            ).code
            == 0
        )
        outputs = dict(re.findall(r"([\w-]+)<<\w+\n(.*)", (tmp_path / "output").read_text()))
        return outputs["verdict"], outputs["exit-code"], (tmp_path / "summary").read_text()

    return run


@pytest.mark.parametrize("event", [{"before": "0" * 40}, {"workflow_run": {"id": 8}}])
def test_without_a_pull_request_the_run_that_measured_is_accepted_from(project, judge, event):
    verdict, code, summary = judge(snapshot(result(), commit=project.commit()), event=event)
    assert (verdict, code) == ("fail", "1") and "torchgate update --from-run 9 -k step" in summary


def test_a_lone_artifact_is_downloaded_without_a_folder_of_its_name(project, judge):
    project.snapshot(snapshot(result(), commit=project.commit()), "given/snapshot.json")
    assert "1 workload without a baseline" in judge()[2]


def test_a_reruns_artifact_name_has_no_character_that_uploads_refuse():
    job = Inputs({"TORCHGATE_SHARD": "1/2", "TORCHGATE_DEVICE": 'a:b "<>|*?\\@\r\nc'}).job
    name = artifacts.snapshot_prefix("default") + artifacts.of_attempt(job, 2)
    assert not set(name) & set('":<>|*?\r\n\\/') and name.count("@") == 2


@pytest.mark.parametrize(("against", "expected"), [("auto", "ahead"), ("main...", "main")])
def test_a_queue_entry_is_compared_with_the_one_ahead_or_the_branch(
    project, tmp_path_factory, against, expected
):
    commits = {"main": project.commit()}
    project.git("switch", "--quiet", "-c", "gh-readonly-queue/main/pr-8")
    for name in ("ahead", "own", "rebased"):
        project.write(name, name)
        commits[name] = project.commit()
    clone = Project(tmp_path_factory.mktemp("clone"))
    clone.git("clone", "--quiet", "--depth=1", f"file://{project.root}", ".")
    group = {"base_sha": commits["ahead"], "base_ref": "refs/heads/main"}
    inputs = {name: ACTION["inputs"][name]["default"] for name in ("mode", "comment", "pairing", "upload", "fail")}  # fmt: skip
    env = {f"TORCHGATE_{name.upper()}": value for name, value in inputs.items()} | {
        "TORCHGATE_AGAINST": against,
        "GITHUB_EVENT_NAME": "merge_group",
        "GITHUB_EVENT_PATH": str(project.write("event.json", json.dumps({"merge_group": group}))),
        "GITHUB_REPOSITORY": "o/r",
        "GITHUB_OUTPUT": str(project.root / "output"),
        "RUNNER_TEMP": str(project.root),
    }
    assert clone.cli("action", "prepare", env=env).code == 0
    assert re.findall(r"base<<\w+\n(.*)", (project.root / "output").read_text()) == [
        commits[expected]
    ]


def test_a_rerun_of_one_job_replaces_only_its_snapshot(project, judge):
    commit = project.commit()
    for name, attempt, syncs in (("a", 1, 5), ("a", 2, 0), ("b", 1, 0)):
        measured = snapshot(result(name, counts={"host_syncs": syncs}), commit=commit)
        artifact = artifacts.snapshot_prefix("default") + artifacts.of_attempt(name, attempt)
        project.snapshot(measured, f"given/{artifact}/snapshot.json")
    project.snapshot(snapshot(result("a"), result("b")))
    assert project.cli("update", "snapshot.json").code == 0
    verdict, _, summary = judge()
    assert verdict == "pass" and "no regressions in 2 workloads" in summary


@pytest.mark.parametrize(
    ("snapshots", "policy", "code", "message"),
    [
        ([], "", "3", "nothing was measured"),
        ([snapshot(result(), commit="f" * 40)], "", "3", "of another commit"),
        ([], "tolerance: 1", "2", "did you mean"),
    ],
)
def test_the_report_job_never_passes_on_bad_input(project, judge, snapshots, policy, code, message):
    project.write("torchgate.yml", policy)
    project.commit()
    verdict, exit_code, summary = judge(*snapshots)
    assert (verdict, exit_code) == ("error", code) and message in summary


def test_matrix_jobs_share_neither_a_comment_nor_an_artifact():
    def inputs(mode, index, total="2"):
        return Inputs(
            {"TORCHGATE_MODE": mode, "TORCHGATE_JOB_INDEX": index, "TORCHGATE_JOB_TOTAL": total}
        )

    assert [inputs("check", n).own_id for n in "01"] == ["default.0", "default.1"]
    assert inputs("check", "0", "1").own_id == inputs("measure", "1").own_id == "default"
    assert inputs("measure", "0").job != inputs("measure", "1").job


def test_the_accept_command_works_from_the_top_of_the_repository():
    command = Gate("tpu", "my python", "perf/base", "perf.yml").update_from_ci(7, 1)
    assert (
        command
        == "cd 'my python' && torchgate update --from-pr 7 --id tpu --baselines perf/base --policy perf.yml"
    )
