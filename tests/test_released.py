"""Projects that earlier releases recorded still pass unchanged, and still gate a change."""

import shutil
from dataclasses import replace

import pytest
from harness import ROOT, Project

from torchgate.formats.results import read_snapshot
from torchgate.model.snapshot import Base

# For each release, the workloads to which today's methods give other figures than it stored.
INCONCLUSIVE = {
    "1d7f90c": {"copied_then_read", "threaded"},
    "529b215": {"int_mm", "launched", "plateau"},
    "e2becf6": {"own_chip", "periodic"},
}


@pytest.fixture(scope="module", params=INCONCLUSIVE)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def released(release, tmp_path_factory):
    source = ROOT / "tests/data/released" / release
    project = Project(shutil.copytree(source, tmp_path_factory.mktemp("old") / "project"))
    project.torchgate("run", "-o", "unchanged.json", expect=0, offline=True)
    return project


def test_its_snapshots_pass_unless_a_probe_had_failed(released, release):
    found = [
        (each["workload"], each["status"]) for each in released.check("snapshot.json").findings()
    ]
    assert found == {"529b215": [("compiled_step", "error")]}.get(release, [])
    untraced = released.check("untraced.json", expect=0).findings()
    assert {(each["status"], each["rule"]) for each in untraced} == {("note", "probe")}


def test_unchanged_code_passes_or_is_inconclusive_where_a_method_changed(released, release):
    found = released.check("unchanged.json", expect=0).findings(None, "inconclusive", "improvement")
    assert {(each["workload"], each["rule"]) for each in found} == {
        (name, "method") for name in INCONCLUSIVE[release]
    }


def test_with_a_base_unchanged_code_passes_and_every_workload_is_still_gated(released):
    released.edit("settings.py", "False", "True")
    released.torchgate("run", "-o", "changed.json", expect=0, offline=True)
    bases = {each.key: each for each in read_snapshot(released.root / "unchanged.json").workloads}

    def check(name):
        head = read_snapshot(released.root / name)
        paired = (replace(e, base=Base("main", bases[e.key], commit="c")) for e in head.workloads)
        return released.check(
            released.snapshot(replace(head, workloads=tuple(paired)), "both.json")
        )

    assert check("unchanged.json").findings(None, "regression", "inconclusive", "error") == []
    done = check("changed.json")
    failed = {(each["target"], each["workload"]) for each in done.findings(None, "regression")}
    assert failed == {(row["target"], row["workload"]) for row in done.report["workloads"]}
