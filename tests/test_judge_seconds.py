"""On a virtual chip, what a rise costs decides whether it fails."""

from dataclasses import replace

import pytest
from builders import baseline_of, judge, policy, result, snapshot, told

from torchgate.judge import merge
from torchgate.judge.profile import profile
from torchgate.model.snapshot import Base, Fit
from torchgate.report import markdown

COST = {
    "step_time": 1.0,
    "device_time": 1.0,
    "host_time": 0.1,
    "kernels": 100,
    "device_memory": 2**30,
}


def step(syncs=0, counts=(), **cost):
    """`a__b` stands for `a.b`."""
    cost = COST | {name.replace("__", "."): value for name, value in cost.items()}
    return result(
        target="cuda-virtual.h100", counts={"host_syncs": syncs, **dict(counts)}, cost=cost
    )


def syncing(seconds, syncs=1, **cost):
    return step(syncs, **{"step_time": 1 + seconds, "exposed_time__syncs": seconds} | cost)


def seconds(report):
    return [(each.status, each.rule, each.seconds) for each in report.findings]


def test_a_cheap_rise_is_a_note_that_says_what_it_costs():
    report = judge(step(), syncing(0.0002))
    assert seconds(report) == [("note", "host-sync", 0.0002)]
    assert report.findings[0].message.endswith("an estimated 0.02% of a step")
    assert told(judge(step(), step(kernels=900, step_time=1.009))) == [("note", "kernels")]


def test_a_costly_rise_fails_and_has_the_slower_step_as_its_effect():
    assert seconds(judge(step(), syncing(0.011))) == [("regression", "host-sync", 0.011)]
    [finding] = judge(step(), syncing(0.2)).findings
    assert [each.metric for each in finding.effects] == ["step_time"]


def test_a_slower_step_that_no_count_explains_fails_from_two_percent():
    assert told(judge(step(), step(step_time=1.019))) == []
    assert seconds(judge(step(), step(step_time=1.021))) == [("regression", "step-time", 0.021)]


def test_a_cheap_rise_does_not_get_the_blame_for_a_precision():
    slow = syncing(0.001, step_time=3.001, kernels=200, exposed_time__float32=2)
    first, *rest = judge(step(), slow).findings
    assert (first.rule, first.seconds, "TF32" in first.advice) == ("step-time", 2, True)
    assert {each.status for each in rest} == {"note"}


def test_findings_share_the_change_and_the_costliest_comes_first():
    report = judge(step(), syncing(0.05, step_time=1.35, exposed_time__alignment=0.3))
    assert seconds(report) == [("regression", "step-time", 0.3), ("regression", "host-sync", 0.05)]


def test_small_rises_add_up_against_the_baseline():
    head = replace(syncing(0.012, 2), base=Base("main", commit="b" * 40, result=syncing(0.006)))
    assert told(judge(step(), head)) == [("regression", "host-sync")]
    costs = {"exposed_time__uploads": 0.009, "kernels": 200, "step_time": 1.027}
    report = judge(step(), syncing(0.009, counts={"transfers_to_device": 1}, **costs))
    assert told(report)[0] == ("regression", "step-time")
    assert {each.status for each in report.findings[1:]} == {"note"}


def test_faster_work_elsewhere_hides_no_stall_but_work_may_replace_a_stall():
    assert judge(step(), syncing(0.05, step_time=0.9)).verdict == "fail"
    assert judge(syncing(0.1), step(kernels=200, step_time=1.05)).verdict == "pass"


@pytest.mark.parametrize(
    ("before", "after", "rule"),
    [
        (step(), step(kernels=200, device_time__unmodelled=1e-6), "kernels"),
        (step(), step(counts={"compiles": 1}), "recompile"),
        (step(memory_growth=0), step(memory_growth=2**20), "leak"),
        (step(), step(device_memory=2**31), "memory"),
        (replace(step(), cost={"kernels": 100}), step(1), "host-sync"),
    ],
)
def test_what_has_no_known_price_fails_however_fast_the_step(before, after, rule):
    assert told(judge(before, after)) == [("regression", rule)]


@pytest.mark.parametrize(
    ("text", "after", "expected"),
    [
        ("severities: {host_syncs: fail}", syncing(0), [("regression", "host-sync")]),
        ("tolerances: {host-sync: 0}", syncing(0), [("regression", "host-sync")]),
        ("tolerances: {negligible_cost: 0%}", syncing(0), [("regression", "host-sync")]),
        ("tolerances: {negligible_cost: 1.9%}", syncing(0.015), [("note", "host-sync")]),
        ("tolerances: {negligible_cost: 1 ms}", syncing(0.002), [("regression", "host-sync")]),
        ("tolerances: {step-time: 10%}", step(step_time=1.09), []),
        ("tolerances: {host_syncs: 8}", syncing(0.1), []),
        ("severities: {host_syncs: note}", syncing(0.1), [("note", "host-sync")]),
        ("tolerances: {host_syncs: 8}", syncing(0.1, step_time=1.2), [("regression", "step-time")]),
    ],
)
def test_the_policy_sets_the_shares_and_makes_counts_strict(text, after, expected):
    assert told(judge(step(), after, policy(text))) == expected


@pytest.mark.parametrize("text", ["severities: {kernels: fail}", "tolerances: {kernels: 50%}"])
@pytest.mark.parametrize("kernels", [101, 130])
def test_a_count_in_the_policy_excuses_no_more_time_than_its_own(text, kernels):
    assert judge(step(), step(kernels=kernels, step_time=3), policy(text)).verdict == "fail"


def test_a_large_read_has_an_unknown_cost_and_hidden_work_is_no_improvement():
    before, after = (step(counts={"bytes_from_device": n}) for n in (0, 1 << 20))
    assert told(judge(before, after)) == [("regression", "download")]
    assert told(judge(step(), step(step_time=0.3, device_time__unmodelled=0.01))) == []


def test_a_few_more_ops_on_the_host_do_not_fail_a_tiny_step():
    def tiny(host, total):
        return step(host_time=host * 1e-6, step_time=total * 1e-6)

    assert told(judge(tiny(88, 88), tiny(92, 92))) == []
    assert told(judge(tiny(10, 88), tiny(10, 92))) == [("regression", "step-time")]


def test_a_later_model_of_the_chip_does_not_fail_unchanged_code():
    later = replace(step(step_time=1.5), methods={"step_time": 2})
    report = judge(baseline_of(step()), later)
    assert told(report) == [("inconclusive", "method")]
    assert report.workloads[0].estimate.step_time_before is None


def test_the_comment_shows_the_step_and_the_memory_when_all_is_well():
    text = markdown.render(judge(step(), step(step_time=1.01)))
    assert "| 1.00 s → 1.01 s (+1.0%) | 1.00 GiB (unchanged) |" in text


@pytest.mark.parametrize(("saved", "status"), [(0.009, "note"), (0.02, "regression")])
def test_a_profile_asks_only_for_fixes_that_save_time(saved, status):
    found = profile(merge.merge([snapshot(syncing(saved))]), policy(""))
    assert seconds(found) == [(status, "host-sync", saved)]


def test_a_job_that_fitted_before_cudas_own_memory_was_counted_gets_a_note():
    def job(needed, **methods):
        cost = {"device_memory": needed << 20}
        fit = Fit(80_000 << 20, needed << 20)
        return result(target="cuda-virtual.h100", cost=cost, fit=fit, methods=methods)

    def status(old, new):
        return dict(map(reversed, told(judge(old, new))))["does-not-fit"]

    assert status(job(80_300), job(80_300, prices=7)) == "note"
    assert status(job(80_300), job(80_400, prices=7)) == "regression"
    assert status(job(80_300, prices=7), job(80_300, prices=7)) == "regression"
