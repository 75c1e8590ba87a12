"""Which changes in counts and costs fail, and how they are explained."""

from dataclasses import replace

import pytest
from builders import ENVIRONMENT, baseline_of, judge, policy, result, site, told

from torchgate.model.snapshot import Base

NMS = "torchvision::nms"


def lines(report):
    return [place.line for place in report.findings[0].locations]


def test_a_sync_on_every_fourth_step_fails():
    (finding,) = judge(result(), result(counts={"host_syncs": [0, 0, 0, 1] * 2})).findings
    assert (finding.status, finding.metric, finding.baseline, finding.current) == (
        "regression",
        "host_syncs",
        0,
        2,
    )
    assert finding.advice and finding.accept == "torchgate update -k step"


def test_an_improvement_passes_with_a_prompt():
    report = judge(result(counts={"host_syncs": 1}), result())
    assert (report.verdict, told(report)) == ("pass", [("improvement", "host-sync")])
    assert report.findings[0].accept


@pytest.mark.parametrize(
    ("syncs", "verdict"), [([1] * 3 + [0] * 7, "pass"), ([1] * 4 + [0] * 6, "fail")]
)
def test_another_number_of_steps_scales_the_baseline(syncs, verdict):
    old = result(counts={"host_syncs": [0, 0, 0, 1] * 2})
    assert judge(old, result(counts={"host_syncs": syncs}, steps=10)).verdict == verdict


def test_a_fallback_is_one_story_with_its_effects():
    new = result(counts={"host_syncs": 1, "executions": 2}, fallbacks={NMS: 1})
    (finding,) = judge(result(), new).findings
    assert (finding.rule, finding.metric, finding.baseline, finding.current) == (
        "fallback",
        NMS,
        0,
        8,
    )
    assert [effect.metric for effect in finding.effects] == ["host_syncs", "executions"]


def test_an_allowed_fallback_allows_its_own_syncs_only():
    allow = policy("allow_fallbacks: ['torchvision::*']")
    assert (
        judge(result(), result(counts={"host_syncs": 1}, fallbacks={NMS: 1}), allow).verdict
        == "pass"
    )
    sites = (site(1, "nms(b)", host_syncs=8, **{NMS: 8}), site(2, "print(x)", host_syncs=8))
    for known in (sites, ()):
        new = result(counts={"host_syncs": 2}, fallbacks={NMS: 1}, sites=known)
        assert told(judge(result(), new, allow)) == [
            ("regression", "host-sync"),
            ("note", "fallback"),
        ]


def test_item_is_a_host_sync_and_not_a_fallback():
    new = result(counts={"host_syncs": 1}, fallbacks={"aten::_local_scalar_dense": 1})
    assert told(judge(result(), new)) == [("regression", "host-sync")]


def test_op_counters_fail_only_where_the_policy_asks():
    old, new = result(counters={"xla::mm": 1}), result(counters={"xla::mm": 2})
    assert judge(old, new).findings == ()
    assert told(judge(old, new, policy("severities: {'xla::*': fail}"))) == [
        ("regression", "counter")
    ]


@pytest.mark.parametrize(
    ("before", "after", "mention"),
    [
        ({"xla::empty": 2}, {"xla::empty_symint": 2}, "xla::empty is now xla::empty_symint"),
        (
            {"xla::empty": 2},
            {"xla::empty": 1, "xla::empty_symint": 1},
            "xla::empty + xla::empty_symint",
        ),
        ({"TransferToServerTime": 1}, {"TransferToDeviceTime": 1}, "is now TransferToDeviceTime"),
        ({"Old": 3}, {"New": 3}, "Old is now New"),
    ],
)
def test_renames_are_mentioned_and_do_not_fail(before, after, mention):
    strict = policy("renames: {Old: Middle, Middle: New}\nseverities: {'*': fail}")
    report = judge(result(counters=before), result(counters=after), strict)
    assert told(report) == [("note", "rename")] and mention in report.findings[0].message


def test_both_spellings_add_up():
    old = result(counters={"xla::empty": 2})
    new = result(counters={"xla::empty": 2, "xla::empty_symint": 1})
    finding = judge(old, new, policy("severities: {xla::empty_symint: fail}")).findings[0]
    assert (finding.baseline, finding.current) == (16, 24)


@pytest.mark.parametrize(
    ("expectation", "breached"),
    [
        ("{changed: 'xla::empty'}", []),
        ("{changed: 'xla::mm'}", ["xla::mm"]),
        ("{unchanged: 'aten::.*'}", ["aten::nonzero", "aten::unique"]),
        ("{unchanged: 'aten::.*', except: [aten::nonzero]}", ["aten::unique"]),
        ("{counters: 'xla::empty_symint', at_most: 8}", []),
        ("{counters: 'xla::.*', at_most: 7}", ["xla::empty"]),
    ],
)
def test_expectations(expectation, breached):
    same = result(
        counters={"xla::empty_symint": 1}, fallbacks={"aten::nonzero": 1, "aten::unique": 1}
    )
    report = judge(same, same, policy(f"expect: [{expectation}]"))
    assert [finding.metric for finding in report.findings] == breached


COST = {
    "flops": 1e9,
    "flops.bf16": 1e9,
    "traced_ops": 100,
    "compiled_ops": 100,
    "output_bytes": 1e6,
    "aliased_bytes": 5e5,
    "compiled_memory": 1e7,
}


@pytest.mark.parametrize(
    ("change", "rules"),
    [
        ({"flops": 1.04e9, "flops.bf16": 1.04e9, "traced_ops": 120, "compiled_memory": 1.1e7}, []),
        ({"flops": 1.1e9, "flops.bf16": 1.1e9}, ["flops"]),
        ({"flops.bf16": 9e8, "flops.f32": 1e8, "compiled_memory": 2e7}, ["dtype"]),
        ({"compiled_memory": 1.14e7}, []),
        ({"compiled_memory": 1.39e7}, ["memory"]),
        ({"aliased_bytes": 0}, ["aliasing"]),
        ({"aliased_bytes": 2.5e5, "output_bytes": 7.5e5}, []),
        ({"compiled_ops": 0, "traced_ops": 200}, ["not-compiled"]),
        ({"compiled_ops": 50}, []),
    ],
)
def test_costs(change, rules):
    report = judge(result(cost=COST), result(cost=COST | change))
    assert [each.rule for each in report.findings if each.status == "regression"] == rules


def test_an_absent_figure_is_not_zero():
    lacking = result(unavailable={"graphs": "AttributeError"})
    assert told(judge(result(cost=COST), lacking)) == [("error", "probe"), ("note", "probe")]
    assert judge(result(), result(cost=COST)).findings == ()


def test_moved_and_renamed_lines_are_not_new():
    old = result(
        counts={"host_syncs": 1}, sites=(site(5, "a = loss.item()", shape="l", host_syncs=8),)
    )
    moved = site(2, "total = value.item()", "logs.py", "emit", shape="l", host_syncs=8)
    new = result(
        counts={"host_syncs": 2}, sites=(moved, site(9, "acc.item()", shape="a", host_syncs=8))
    )
    report = judge(old, new)
    assert lines(report) == [9, 2]
    assert report.findings[0].locations[1].note == "already in the baseline"


def test_lines_that_the_change_touched_come_first():
    sites = (site(2, "a.item()", host_syncs=8), site(9, "b.item()", touched=True, host_syncs=8))
    assert lines(judge(result(), result(counts={"host_syncs": 2}, sites=sites))) == [9, 2]


def test_an_unedited_line_that_costs_more_is_only_observed():
    def costing(flops):
        figures = {"flops.f32": flops}
        return result(cost={"flops": flops} | figures, sites=(site(4, "x @ w", **figures),))

    assert judge(costing(100), costing(200)).findings[0].locations[0].note == "observed at"


def test_only_what_the_change_introduces_fails():
    base = result(counts={"host_syncs": 1})
    inherited = judge(result(), replace(base, base=Base("main", base, commit="c")))
    assert (inherited.verdict, inherited.findings[0].excuse) == ("pass", "base")
    assert (
        judge(
            result(), result(counts={"host_syncs": 2}, base=Base("main", base, commit="c"))
        ).verdict
        == "fail"
    )


def test_a_package_bump_excuses_nothing_and_is_named_first():
    bumped = result(
        counts={"host_syncs": 1}, environment=replace(ENVIRONMENT, packages={"torch": "2.10"})
    )
    report = judge(result(), replace(bumped, base=Base("main", bumped, commit="c")))
    assert told(report) == [("note", "packages"), ("regression", "host-sync")]
    assert "torch 2.9.0 → 2.10" in report.findings[0].message


def test_another_device_count_is_an_error_that_suggests_a_variant():
    report = judge(replace(baseline_of(result()), devices=8), result())
    assert report.verdict == "error" and "--variant" in report.findings[0].advice


def test_another_python_on_the_same_code_excuses_nothing():
    changed = result(counts={"host_syncs": 1})
    assert judge(result(), replace(changed, base=Base("torch 2.8.0", changed))).verdict == "fail"


def test_an_allowed_fallback_does_not_hide_what_other_lines_add():
    sites = (
        site(1, "nms(b)", host_syncs=8, executions=8, **{NMS: 8}),
        site(2, "sync()", executions=40),
        site(3, "kept = big()", output_bytes=9e5),
    )
    counts, cost = {"host_syncs": 1, "executions": 7}, {"output_bytes": 1e6}
    new = result(counts=counts, fallbacks={NMS: 1}, cost=cost, sites=sites)
    report = judge(result(cost={"output_bytes": 1e5}), new, policy(f"allow_fallbacks: [{NMS}]"))
    assert told(report) == [("regression", "execution"), ("note", "fallback")]
    assert [each.metric for each in report.findings[0].effects] == ["output_bytes"]


@pytest.mark.parametrize("text", ["tolerances: {host_syncs: 8}", "severities: {host-sync: ignore}"])
def test_a_tolerated_sync_brings_its_own_execution_and_no_more(text):
    for executions, expected in ((2, []), (3, [("regression", "execution")])):
        new = result(counts={"host_syncs": 1, "executions": executions})
        assert told(judge(result(), new, policy(text))) == expected
