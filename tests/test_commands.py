"""`check` and `update` on stored snapshots: exit codes, merging and what gets written."""

import shlex
import sys
from dataclasses import replace

import pytest
from builders import ENVIRONMENT, result, snapshot, timed

from torchgate.model.snapshot import Failure, Location, Snapshot

A, B = result("a"), result("b")
SLOW_A = result("a", counts={"host_syncs": 1})
BOTH = (A.key, B.key)


def check(project, *snapshots):
    names = [project.snapshot(each, f"{n}.json") for n, each in enumerate(snapshots)]
    return project.cli("check", "--format", "json", *names)


def update(project, measured, *options):
    return project.cli("update", project.snapshot(measured), *options)


@pytest.fixture
def recorded(project):
    assert update(project, snapshot(A, B)).code == 0
    return project


@pytest.mark.parametrize(
    ("snapshots", "code", "statuses"),
    [
        ([snapshot(A, B)], 0, []),
        ([snapshot(SLOW_A, B)], 1, ["regression"]),
        ([snapshot(A, B, result("c"))], 1, ["new"]),
        ([snapshot(A)], 1, ["missing"]),
        ([snapshot(A, declared=BOTH, keywords=("a",))], 0, []),
        ([snapshot(A, paths=("workloads/other.py",))], 0, []),
        ([snapshot(SLOW_A, replace(B, error=Failure("raised")))], 3, ["error", "regression"]),
        ([snapshot(A, B, result("c", ""))], 3, ["error"]),
        ([snapshot()], 3, ["error"]),
        ([snapshot(A, declared=BOTH)], 3, ["error"]),
    ],
)
def test_exit_codes(recorded, snapshots, code, statuses):
    done = check(recorded, *snapshots)
    assert (done.code, [each["status"] for each in done.report["findings"]]) == (code, statuses)
    assert done.report["verdict"] == {0: "pass", 1: "fail", 3: "error"}[code]


def shard(number, *results, commit="1" * 40):
    return snapshot(*results, commit=commit, declared=BOTH, shard=number, shards=2)


@pytest.mark.parametrize(
    ("snapshots", "message"),
    [
        ([shard(1, A)], "shard 2/2 has no snapshot"),
        ([shard(1, A), shard(1, A), shard(2, B)], "a shard was given twice"),
        ([shard(1, A), shard(2, B, commit="2" * 40)], "of another commit"),
        ([snapshot(A, B), snapshot(A, B)], "was measured twice"),
    ],
)
def test_an_incomplete_merge_is_an_error(recorded, snapshots, message):
    assert check(recorded, shard(1, A), shard(2, B)).code == 0
    done = check(recorded, *snapshots)
    assert done.code == 3 and message in done.findings()[0]["message"]


def test_a_lost_target_is_an_error(recorded):
    recorded.write("torchgate.yml", "required_targets: [xla-cpu, xla-tpu]")
    done = check(recorded, snapshot(A, B, paths=("workloads",)))
    assert done.code == 3 and done.findings()[0]["target"] == "xla-tpu"


def ranks(*syncs):
    return [
        Snapshot(
            1, (result(counts={"host_syncs": n}, origin="record", rank=rank, ranks=len(syncs)),)
        )
        for rank, n in enumerate(syncs)
    ]


def test_one_rank_cannot_hide_behind_another(project):
    project.cli(
        "update", *(project.snapshot(each, f"r{n}.json") for n, each in enumerate(ranks(2, 0)))
    )
    assert check(project, *ranks(2, 0)).code == 0
    assert check(project, *ranks(1, 1)).findings("step", "regression")[0]["details"] == [
        "On rank 1 of 2."
    ]
    assert "no snapshot for rank 1" in check(project, ranks(2, 0)[0]).findings()[0]["message"]
    assert check(project, snapshot(result("other"))).findings(None, "missing") == []


def test_the_printed_command_accepts_that_workload_only(project):
    name = "it's [n=1]"
    update(project, snapshot(result(name), result(f"{name} long")))
    worse = snapshot(*(result(each, counts={"host_syncs": 1}) for each in (name, f"{name} long")))
    command = check(project, worse).findings(name)[0]["accept"]
    assert "host_syncs 0 → 8" in project.cli(*shlex.split(command)[1:]).out
    assert [each["workload"] for each in check(project, worse).findings()] == [f"{name} long"]


def test_update_twice_or_dry_changes_nothing(recorded):
    before = recorded.files("baselines")
    assert update(recorded, snapshot(A, B)).out == "the baselines are up to date\n"
    assert "would change" in update(recorded, snapshot(SLOW_A), "--dry-run", "--prune").out
    assert recorded.files("baselines") == before


def test_update_leaves_a_failed_workload_and_other_targets_alone(recorded):
    update(recorded, snapshot(result("a", "xla-tpu")))
    recorded.edit("baselines/xla-cpu/a.yaml", "steps:", "note: keep me\nsteps:")
    before = recorded.files("baselines")
    done = update(recorded, snapshot(SLOW_A, replace(B, error=Failure("raised"))), "--prune")
    assert done.code == 3 and "left out: b (xla-cpu): raised" in done.out
    after = recorded.files("baselines")
    assert [name for name in before if before[name] != after[name]] == ["baselines/xla-cpu/a.yaml"]
    assert recorded.baseline("xla-cpu", "a")["note"] == "keep me"


def test_prune_spares_what_a_broken_file_may_hold(recorded):
    broken = result("workloads/b.py", "", error=Failure("raised SyntaxError"))
    assert update(recorded, snapshot(A, broken, declared=(A.key,)), "--prune").code == 3
    assert len(recorded.files("baselines")) == 2
    assert update(recorded, snapshot(A), "--prune").out == "removed baselines/xla-cpu/b.yaml\n"


def test_a_timing_is_rewritten_only_when_confirmed_or_asked(project):
    def medians(seconds, *options, machine="Test CPU"):
        measured = result(
            "a", "cpu", timing=timed(seconds), environment=replace(ENVIRONMENT, machine=machine)
        )
        update(project, snapshot(measured), *options)
        return [entry["median"] for entry in project.baseline("cpu", "a")["timing"]]

    assert medians(1e-3) == medians(1.05e-3) == ["1.01 ms"]
    assert medians(1.05e-3, "--timings") == ["1.06 ms"]
    assert medians(5e-3, machine="Zen") == ["1.06 ms", "5.05 ms"]
    assert medians(2e-3) == ["2.02 ms", "5.05 ms"]


def test_update_refuses_a_name_that_collides_with_a_stored_one(recorded):
    done = update(recorded, snapshot(result("A"), B))
    assert done.code == 2 and "case-insensitive" in done.err
    assert update(recorded, snapshot(result("A"), B), "--prune").code == 0


def test_edits_to_the_gate_are_reported(recorded):
    base = recorded.commit()
    update(recorded, snapshot(SLOW_A, B))
    recorded.write("torchgate.yml", "severities: {flops: ignore}\n")
    done = recorded.cli("check", "snapshot.json", "--base", base, "--format", "json")
    assert [(each["rule"], each["message"], each["details"]) for each in done.findings()] == [
        ("edit", "changes torchgate.yml", ["+ severities: {flops: ignore}"]),
        ("edit", "changes baselines/xla-cpu/a.yaml", ["host_syncs 0 → 8"]),
    ]


@pytest.mark.parametrize(
    "arguments",
    [
        ("run", "--shard", "3/2"),
        ("run", "--variant", "../x"),
        ("run", "--python", "no-such-python"),
        ("run", "nowhere.py"),
        ("check", "--against", "main"),
        ("check", "absent.json"),
        ("check", "snapshot.json", "--against", "main"),
    ],
)
def test_bad_usage_exits_2(recorded, arguments):
    done = recorded.cli(*arguments)
    assert done.code == 2 and done.err.splitlines()[-1].startswith("error: ")


def test_checking_a_snapshot_never_imports_torch(recorded):
    done = recorded.run(
        sys.executable, "-X", "importtime", "-m", "torchgate", "check", "snapshot.json", expect=0
    )
    imported = {line.rpartition("|")[2].strip() for line in done.err.splitlines()}
    assert "yaml" in imported and not imported & {"torch", "matplotlib", "requests"}


def test_prune_spares_a_workload_outside_the_folder_that_was_searched(recorded):
    update(recorded, snapshot(result("far", at=Location("perf/far.py", 1)), paths=("perf",)))
    assert update(recorded, snapshot(A, B), "--prune").out == "the baselines are up to date\n"


def test_a_deleted_policy_and_an_edited_reference_are_reported(project):
    update(project, snapshot(result("a", "cpu", timing=timed(1e-3))))
    policy = project.write("torchgate.yaml", "tolerances: {flops: 1%}")
    base = project.commit()
    policy.unlink()
    project.edit("baselines/cpu/a.yaml", "reference: 100 us", "reference: 10 us")
    done = project.cli("check", "snapshot.json", "--base", base)
    assert "- tolerances: {flops: 1%}" in done.out and "reference 10.0 µs" in done.out
