"""How periodic work is judged."""

from dataclasses import replace

import pytest
from builders import baseline_of, judge, policy, result, snapshot, told

from torchgate.formats import baseline as baseline_format
from torchgate.judge import merge, update
from torchgate.model.phases import with_ordinary_steps
from torchgate.model.policy import Policy
from torchgate.model.snapshot import Base, Location, Phase, Phases, StoredFigures
from torchgate.model.workload import Workload

STEP = 1e9


def phase(period=50, source="evaluate()", line=212, function="main", found_after=0, **cost):
    partial = cost.pop("partial", "")
    return Phase(Location("train.py", line, function, source), period, cost, found_after, partial)


def loop(*phases, flops=STEP, **search):
    cost = {"flops": flops, "dispatched_ops": 1000}
    return result(target="cpu", cost=cost, phases=Phases(phases, **{"steps": 256} | search))


EVALUATION = phase(flops=2 * STEP, ops=600, host_syncs=1)


def test_a_larger_phase_fails_with_its_period_and_line():
    (finding,) = judge(loop(EVALUATION), loop(phase(flops=32 * STEP, ops=9600))).findings
    assert finding.message == (
        "a phase every 50 steps, at train.py:212, has more FLOPs, 2.00 G → 32.0 G"
    )
    assert "That adds 60% of a step's FLOPs to each step." in finding.details


def test_a_large_phase_that_doubles_fails_however_rare_it_is():
    old, new = (loop(phase(100_000, flops=n * STEP)) for n in (2, 32))
    assert told(judge(old, new)) == [("regression", "phase")]


def test_a_shorter_period_is_its_own_cause():
    report = judge(loop(EVALUATION), loop(replace(EVALUATION, period=10)))
    assert told(report) == [("regression", "period")]
    assert report.findings[0].message == (
        "a phase comes more often, every 10 steps, at train.py:212, 50 → 10 steps apart"
    )
    assert told(judge(loop(EVALUATION), loop(replace(EVALUATION, period=500)))) == [
        ("improvement", "period")
    ]


@pytest.mark.parametrize(
    ("period", "syncs", "status"), [(10, 1, "note"), (1000, 450, "note"), (10, 148, "regression")]
)
def test_a_few_syncs_in_a_rare_phase_are_a_note(period, syncs, status):
    new = loop(phase(period, "log()", host_syncs=syncs, ops=2 * syncs))
    assert told(judge(loop(), new)) == [(status, "phase")]


def test_the_policy_can_make_any_rise_fail_or_pass():
    logs, larger = loop(phase(10, host_syncs=1)), loop(phase(flops=32 * STEP))
    assert judge(loop(), logs, policy("severities: {phase: fail}")).verdict == "fail"
    assert judge(loop(EVALUATION), larger, policy("severities: {phase: note}")).verdict == "pass"


@pytest.mark.parametrize(
    "after",
    [
        [replace(EVALUATION, at=Location("other.py", 7, "validate", "score = check(model)"))],
        [phase(flops=STEP, ops=300, host_syncs=1), phase(50, "more()", flops=STEP, ops=300)],
    ],
    ids=["moved", "split"],
)
def test_a_refactored_phase_passes(after):
    assert judge(loop(EVALUATION), loop(*after)).verdict == "pass"
    assert judge(loop(*after), loop(EVALUATION)).verdict == "pass"


def test_twice_the_work_half_as_often_passes_either_way():
    larger = loop(phase(100, flops=4 * STEP, ops=1200, host_syncs=2))
    assert judge(loop(EVALUATION), larger).verdict == "pass"
    assert judge(larger, loop(EVALUATION)).verdict == "pass"


def test_work_that_leaves_the_step_for_a_phase_passes():
    assert judge(loop(), loop(phase(10, flops=STEP / 2), flops=STEP / 2)).verdict == "pass"


def test_a_phase_that_grows_with_the_step_is_no_second_finding():
    new = loop(phase(flops=4 * STEP, ops=600, host_syncs=1), flops=2 * STEP)
    assert told(judge(loop(EVALUATION), new)) == [("regression", "flops")]


def test_rises_that_pass_one_by_one_fail_in_their_sum():
    small = [phase(100 + n, f"work({n})", flops=0.9 * STEP) for n in range(3)]
    assert judge(loop(), loop(*small)).verdict == "pass"
    report = judge(loop(), loop(*small, flops=1.04 * STEP))
    assert [f.metric for f in report.findings if f.status == "regression"] == ["phase.average"]


def test_a_phase_that_an_earlier_search_could_not_reach_is_a_note():
    late = loop(phase(100, found_after=201, flops=50 * STEP))
    assert told(judge(loop(steps=128), late)) == [("note", "phase")]
    assert told(judge(loop(steps=256), late)) == [("regression", "phase")]
    assert told(judge(late, loop(steps=128))) == [("note", "not-reached")]


def test_a_phase_is_not_taken_for_gone_when_the_search_ended_early():
    assert set(told(judge(loop(EVALUATION), loop(untried=5)))) == {("note", "not-reached")}
    assert told(judge(loop(), loop(untried=500))) == [("note", "not-reached")]
    assert told(judge(loop(untried=500), loop(untried=500))) == []


def test_a_phase_that_can_no_longer_be_counted_fails():
    cut = loop(phase(flops=STEP, ops=300, partial="it raised KeyError: 'loss'"))
    assert told(judge(loop(EVALUATION), cut)) == [("regression", "phase"), ("note", "not-reached")]
    assert told(judge(cut, cut)) == [("note", "not-reached")]


def test_a_baseline_without_phases_judges_none_even_against_a_base():
    old = replace(baseline_of(loop()), phases=None)
    base = Base(
        "base", loop(), commit="c" * 40, stored=StoredFigures(8, old.counters, {}, old.cost)
    )
    assert told(judge(old, replace(loop(EVALUATION), base=base))) == [("note", "not-reached")]


def test_a_search_that_failed_is_an_error_and_keeps_the_stored_phases():
    lost = {"unavailable": {"phases": "it crashed"}, "unmeasured": {"phases": "phases"}}
    failed, old = replace(loop(), phases=None, **lost), baseline_of(loop(EVALUATION))
    assert told(judge(old, failed)) == [("error", "probe")]
    assert judge(loop(), failed).verdict == "error"
    assert judge(replace(loop(), phases=None), failed).verdict == "pass"
    run = merge.merge([snapshot(failed)])
    for baselines in ({}, {old.key: old}):
        plan = update.plan(run, baselines, Policy(), False)
        assert not (plan.write or plan.complete)
    plan = update.plan(run, {old.key: old}, policy("severities: {probe: note}"), False)
    assert plan.write[0].phases == old.phases


@pytest.mark.parametrize("measured", [loop(), loop(steps=0), loop(EVALUATION, untried=500)])
def test_a_baseline_keeps_its_phases(measured):
    stored = baseline_of(measured)
    text = baseline_format.encode(stored).encode()
    assert baseline_format.decode("step.yaml", text, "cpu", "step").phases == stored.phases


@pytest.mark.parametrize(
    ("steps", "busy", "expected"),
    [(8, {1, 11}, (2, 8)), (8, {5, 10}, (2, 3)), (50, {3, 23, 43}, (4, 19)), (1, {2}, (3, 1))],
)
def test_the_steady_steps_hold_no_phase(steps, busy, expected):
    narrowed = with_ordinary_steps(Workload("train", "train.py", 1, steps=steps), busy)
    assert (narrowed.warmup, narrowed.steps) == expected
