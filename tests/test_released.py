"""Projects that earlier releases recorded still pass unchanged, and still gate a change."""

import shutil

import pytest
from harness import ROOT, Project


@pytest.fixture(
    scope="module", params=sorted(ROOT.glob("tests/data/released/*")), ids=lambda p: p.name
)
def released(request, tmp_path_factory):
    return Project(shutil.copytree(request.param, tmp_path_factory.mktemp("old") / "project"))


def test_its_snapshots_pass(released):
    assert released.check("snapshot.json", expect=0).findings() == []
    untraced = released.check("untraced.json", expect=0).findings()
    assert {(each["status"], each["rule"]) for each in untraced} == {("note", "probe")}


def test_unchanged_code_passes_with_a_note_where_a_method_changed(released):
    found = released.check(expect=0).findings()
    assert {(each["workload"], each["rule"]) for each in found if each["rule"] != "packages"} == {
        ("copied_then_read", "method"),
        ("threaded", "method"),
    }


def test_every_workload_is_still_gated(released):
    released.edit("settings.py", "False", "True")
    done = released.check(expect=1)
    failed = {(each["target"], each["workload"]) for each in done.findings(None, "regression")}
    assert failed == {(row["target"], row["workload"]) for row in done.report["workloads"]}
    released.edit("settings.py", "True", "False")
