"""A name or a pattern that matches nothing gets a note with the nearest one."""

import pytest
from builders import judge, policy, result, snapshot

STEP = result("train_step", counters={"xla::mm": 1}, fallbacks={"aten::nonzero": 1})


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("workloads: {'trian_*': {tolerances: {flops: 1%}}}", "the nearest is 'train_step'"),
        ("severities: {'xla::mmm': fail}", "the nearest is 'xla::mm'"),
        ("tolerances: {'xla::.*': 0}", "a glob, so did you mean 'xla::*'"),
        ("tolerances: {'host_snyc*': 0}", "the nearest is 'host_syncs'"),
        ("workloads: {'train*': {allow_fallbacks: [aten::nonzer]}}", "'aten::nonzero'"),
        ("expect: [{unchanged: 'xla::*'}]", "a regular expression, so did you mean 'xla::.*'"),
        ("expect: [{unchanged: 'aten::nonzeor'}]", "the nearest is 'aten::nonzero'"),
        ("expect: [{unchanged: nonzero}]", "the nearest is 'aten::nonzero'"),
        ("expect: [{unchanged: host-sync}]", "the nearest is 'host_syncs'"),
        ("expect: [{unchanged: 'atne::.*'}]", "matches no counter"),
        ("expect: [{counters: 'xla::matmul', at_most: 9}]", "the nearest is 'xla::mm'"),
    ],
)
def test_a_slip_in_the_policy(text, hint):
    (finding,) = judge(STEP, STEP, policy(text)).findings
    assert (finding.rule, finding.status) == ("policy", "note") and hint in finding.message


@pytest.mark.parametrize(
    "text",
    [
        "expect: [{unchanged: 'torchvision::.*'}, {unchanged: 'aten::median'}]",
        "expect: [{unchanged: '(mylib|other)::.*'}, {counters: 'xla::m.', at_most: 9}]",
        "severities: {'xla::*': fail, 'xla::mm_symint': note, '*_bytes': note, probe: note}",
    ],
)
def test_a_guard_that_holds_is_no_slip(text):
    assert judge(STEP, STEP, policy(text)).findings == ()


def test_a_misspelt_count_on_an_eager_device():
    step = result(target="cpu")
    (note,) = judge(step, step, policy("expect: [{counters: host_sync, at_most: 0}]")).findings
    assert "the nearest is 'host_syncs'" in note.message


def test_another_jobs_workloads_and_counters_are_no_slip(project):
    project.cli("update", project.snapshot(snapshot(STEP)))
    eager = project.snapshot(snapshot(result("eager", "cpu")))
    project.cli("update", eager)
    project.write(
        "torchgate.yml", "allow_fallbacks: aten::x\nworkloads: {train_step: {expect: []}}"
    )
    assert project.cli("check", eager, "--format", "json").findings() == []


def test_an_unmatched_keyword_and_an_unknown_cost(project):
    measured = project.snapshot(snapshot(result("train_step", cost={"flops": 1})))
    project.cli("update", measured)
    project.edit("baselines/xla-cpu/train_step.yaml", "flops:", "flop:")
    done = project.cli("check", measured, "--format", "json", "-k", "train", "-k", "trian_step")
    assert [each["message"] for each in done.findings(None, "note")] == [
        "-k 'trian_step' matches no workload; the nearest is 'train_step'",
        "the baseline's cost: 'flop' is no figure, so it is not judged; the nearest is 'flops'",
    ]
    assert "the nearest is 'train_step'" in project.cli("update", measured, "-k", "trian").out


def test_a_name_like_no_other_gets_no_suggestion():
    (note,) = judge(
        STEP, STEP, policy("workloads: {attention: {severities: {flops: note}}}")
    ).findings
    assert note.message.endswith("'attention' matches no workload")


@pytest.mark.parametrize(
    ("typed", "hint"), [("aten::nonzero", ""), ("aten::medain", "aten::median")]
)
def test_an_unused_fallback_is_compared_with_ops_only(typed, hint):
    measured = result(fallbacks={"aten::median": 1}, counters={"xla::mm": 1})
    [note] = judge(measured, measured, policy(f"allow_fallbacks: ['{typed}']")).findings
    assert note.message.partition("the nearest is ")[2].strip("'") == hint
