"""Projects that earlier releases recorded still pass unchanged, and still gate a change."""

import shutil

import pytest
from harness import ROOT, Project

# For each release, the notes that its unchanged project gets today.
NOTES = {
    "1d7f90c": {("copied_then_read", "method"), ("threaded", "method")},
    "529b215": {
        ("launched", "simulation"),
        ("compiled_step", "probe"),
        *((name, "method") for name in ("int_mm", "plateau")),
        *((name, "not-reached") for name in ("script", "compiled_step", "launched")),
    },
}


@pytest.fixture(scope="module", params=NOTES)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def released(release, tmp_path_factory):
    source = ROOT / "tests/data/released" / release
    return Project(shutil.copytree(source, tmp_path_factory.mktemp("old") / "project"))


def test_its_snapshots_pass_unless_a_probe_had_failed(released, release):
    found = [
        (each["workload"], each["status"]) for each in released.check("snapshot.json").findings()
    ]
    assert found == {"529b215": [("compiled_step", "error")]}.get(release, [])
    untraced = released.check("untraced.json", expect=0).findings()
    assert {(each["status"], each["rule"]) for each in untraced} == {("note", "probe")}


def test_unchanged_code_passes_with_a_note_where_a_method_changed(released, release):
    found = released.check(expect=0).findings()
    notes = {(each["workload"], each["rule"]) for each in found if each["rule"] != "packages"}
    assert notes == NOTES[release]


def test_every_workload_is_still_gated(released):
    released.edit("settings.py", "False", "True")
    done = released.check(expect=1)
    failed = {(each["target"], each["workload"]) for each in done.findings(None, "regression")}
    assert failed == {(row["target"], row["workload"]) for row in done.report["workloads"]}
    released.edit("settings.py", "True", "False")
