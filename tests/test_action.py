"""The real action.yml, run by act against the fake GitHub."""

import json
import sys

import pytest
from fake_git import CREDENTIALS
from fake_github import READ_TOKEN, TOKEN
from harness import ROOT


@pytest.fixture(scope="module")
def runs(shared_project):
    namespace = ("unshare", "--net", "--map-root-user")
    script = ROOT / "tests/act_scenarios.py"
    return json.loads(
        shared_project.run(*namespace, sys.executable, script, shared_project.root, expect=0).out
    )


def test_a_regression_is_reported_everywhere_before_the_job_fails(runs):
    run = runs["regression"]
    assert run["code"] == 1, run["log"]
    (comment,) = run["comments"]
    assert comment["body"].startswith("### ❌ torchgate failed: 2 regressions")
    assert "/workloads/suite.py#L10)" in comment["body"]
    assert "`torchgate update --from-pr 7 -k 'step[n=1]'`" in comment["body"]
    assert "outputs: fail 2" in run["log"] and "dirty: []" in run["log"]
    assert "::error file=workloads/suite.py,line=10" in run["log"]
    assert '"command":"summary"' in run["log"]
    assert sorted(run["artifacts"]["torchgate-report-default"]) == ["report.html", "report.json"]


@pytest.mark.parametrize("name", ["regression", "sparse"])
def test_the_base_of_a_shallow_clone_is_fetched_and_measured(runs, name):
    (files,) = (files for each, files in runs[name]["artifacts"].items() if "snapshot" in each)
    base = json.loads(files["snapshot.json"])["workloads"][0]["base"]
    assert base["result"]["steady"]["counts"]["host_syncs"] == [0] * 8


def test_a_private_sparse_checkout_is_never_asked_for_without_the_token(runs):
    run = runs["sparse"]
    assert "outputs: fail 2" in run["log"] and "dirty: []" in run["log"], run["log"]
    assert set(run["answers"]) == {200}


def test_a_rerun_names_its_attempt_in_the_snapshot_only(runs):
    report, snapshot = sorted(runs["sparse"]["artifacts"])
    assert report == "torchgate-report-default" and snapshot.endswith("@2")


def test_the_wheels_are_cached_except_where_a_fork_is_commented_on(runs):
    assert [name for name in runs if "saved torchgate-wheels-" in runs[name]["log"]] == [
        "regression"
    ]
    assert [name for name in runs if "restored torchgate-wheels-" not in runs[name]["log"]] == [
        "regression",
        "relay",
    ]


def test_the_fix_turns_the_same_comment_green(runs):
    assert runs["fix"]["code"] == 0, runs["fix"]["log"]
    (comment,) = runs["fix"]["comments"]
    assert comment["id"] == runs["regression"]["comments"][0]["id"] and comment["body"].startswith(
        "### ✅"
    )


def test_a_fork_keeps_its_verdict_and_gets_its_comment_later(runs):
    fork, relay = runs["fork"], runs["relay"]
    assert (fork["code"], fork["comments"]) == (1, [])
    assert "pull-requests: write" in fork["log"] and "mode: comment" in fork["log"]
    assert '"command":"summary"' in fork["log"]
    assert relay["code"] == 0, relay["log"]
    assert "x.tolist()" in relay["comments"][0]["body"]


def test_two_shards_give_one_verdict_and_one_comment(runs):
    run = runs["matrix"]
    snapshots = [
        json.loads(f["snapshot.json"]) for f in run["artifacts"].values() if "snapshot.json" in f
    ]
    assert [len(each["workloads"]) for each in snapshots] == [1, 1], run["log"]
    (comment,) = run["comments"]
    assert run["code"] == 1 and "failed: 2 regressions" in comment["body"]


def test_the_token_is_in_no_log_comment_or_artifact(runs):
    everything = json.dumps(runs)
    assert TOKEN not in everything and READ_TOKEN not in everything
    assert CREDENTIALS not in everything


def test_the_workflow_that_init_writes_gates_on_a_virtual_gpu_and_proves_the_hunk(runs):
    on_main, run = runs["written, on main"], runs["written"]
    assert on_main["code"] == 0 and "saved torchgate-compiled-" in on_main["log"], on_main["log"]
    assert run["code"] == 1, run["log"]
    (comment,) = run["comments"]
    assert "cuda-virtual.l4" in comment["body"]
    assert "undoing train.py:3 alone removes this regression" in comment["body"]
    assert ["```suggestion\nWIDTH = 2048\n```" in each for each in run["suggestions"]] == [True]
