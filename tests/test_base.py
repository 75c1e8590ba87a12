"""The commit that each event is compared with, in shallow clones of a real repository."""

import pytest
from harness import Project

from torchgate.github.base import BaseFinder
from torchgate.github.event import Event
from torchgate.measure.git import Repository


@pytest.fixture(scope="module")
def history(shared_project):
    origin = shared_project
    commits = {"fork": origin.commit("fork")}
    origin.git("config", "uploadpack.allowAnySHA1InWant", "true")
    origin.git("switch", "--quiet", "--create", "topic")
    commits |= {"first": origin.commit("first"), "head": origin.commit("head")}
    origin.git("switch", "--quiet", "main")
    commits |= {"stale": origin.commit("stale"), "tip": origin.commit("tip")}
    origin.git("switch", "--quiet", "--create", "merge")
    origin.git("merge", "--quiet", "--no-ff", "--no-edit", "topic")
    return commits


@pytest.mark.parametrize(
    ("branch", "event", "ref", "expected"),
    [
        ("merge", "pull_request", "auto", "tip"),
        ("topic", "pull_request", "auto", "fork"),
        ("topic", "push", "auto", "first"),
        ("topic", "new_branch", "auto", None),
        ("merge", "merge_group", "auto", "tip"),
        ("topic", "push", "origin/main", "tip"),
    ],
)
def test_the_real_base_is_found_and_fetched(
    shared_project, history, tmp_path, branch, event, ref, expected
):
    payloads = {
        "pull_request": {
            "pull_request": {"head": {"sha": history["head"]}, "base": {"sha": history["stale"]}}
        },
        "push": {"before": history["first"]},
        "new_branch": {"before": "0" * 40},
        "merge_group": {"merge_group": {"base_sha": history["tip"]}},
    }
    clone = Project(tmp_path)
    clone.git(
        "clone", "--quiet", "--depth=1", "--branch", branch, f"file://{shared_project.root}", "."
    )
    repository = Repository.require(tmp_path)
    given = Event(event, payloads[event], "o/r", "https://github.example", "", "", 1, 1)
    found = BaseFinder(repository, given, "the-token").find(ref)
    assert found == history.get(expected, "") == (found and repository.lookup(found))
    assert "extraheader" not in (tmp_path / ".git/config").read_text()
