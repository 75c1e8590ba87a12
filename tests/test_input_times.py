"""How two measurements of the input are compared, and when one is taken again."""

import math
import os
from dataclasses import replace
from functools import reduce

import pytest
from builders import baseline_of, judge, result, snapshot, told

from torchgate.analysis.host_work import with_parts, with_round
from torchgate.estimate import waiting
from torchgate.formats import baseline as baseline_format
from torchgate.judge.merge import merge
from torchgate.judge.profile import profile
from torchgate.model.baseline import InputCost
from torchgate.model.policy import Policy, Settings
from torchgate.model.snapshot import Base, CpuTime, Input
from torchgate.rules.input_times import wants_round
from torchgate.worker.probes.input import quiet_core


def job(loading, reference=1e-4, workers=4, rounds=3, machine="Test CPU", step=0.05, **more):
    cost = InputCost(
        loading=loading, workers=workers, batches=1, cores=8, reference=reference, machine=machine
    )
    own = Input(replace(cost, **more), rounds)
    return result(target="cuda-virtual.h100", cost={"step_time": step, "samples": 64}, input=own)


def batch(samples, step, host):
    own = Input(InputCost(host=host), 3)
    cost = {"step_time": step, "samples": samples}
    return result(target="cuda-virtual.h100", cost=cost, input=own)


def stored(old):
    return replace(baseline_of(old), input=old.input.cost)


def test_the_finding_says_how_many_workers_keep_up():
    (finding,) = judge(stored(job(0.1)), job(0.3)).findings
    assert finding.message == "33% fewer samples a second, about 1,280 → 853"
    assert finding.details == (
        "The chip now waits for its input. A batch takes 4 workers 75.0 ms, "
        "and the step takes 50.0 ms.",
    )
    assert finding.advice.startswith("Use 6 workers or more")
    assert "cannot keep up" in judge(stored(job(0.1)), job(0.5)).findings[0].advice


@pytest.mark.parametrize(
    ("new", "outcome"),
    [
        (job(0.42), []),
        (job(0.5), [("regression", "input-bound")]),
        (job(0.5, rounds=1), [("inconclusive", "input-bound")]),
        (job(0.5, reference=1.3e-4), [("inconclusive", "input-bound")]),
        (job(0.6, machine="Another CPU"), [("inconclusive", "input-bound")]),
        (job(0.4, workers=3, machine="Another CPU"), [("regression", "input-bound")]),
        (job(0.2), [("improvement", "input-bound")]),
        (job(0.4, start=30), [("note", "start-up")]),
    ],
)
def test_cpu_time_gets_the_care_of_a_timing(new, outcome):
    assert told(judge(stored(job(0.4)), new)) == outcome


@pytest.mark.parametrize(("old", "new", "fails"), [(2.8, 3.5, True), (1.6, 2.0, False)])
def test_a_short_step_fails_from_half_a_millisecond_on(old, new, fails):
    old, new = (job(each / 1000, workers=1, step=1e-4) for each in (old, new))
    assert told(judge(stored(old), new)) == [("regression", "input-bound")] * fails


def measured(*rounds):
    """Each round has each batch's seconds, with the reference loop's beside it."""
    own, inputs = job(0), []
    for batches in rounds:
        parts = {str(n): CpuTime(*each, 1 / len(batches), True) for n, each in enumerate(batches)}
        inputs.append(Input(with_parts(own.input.cost, parts.values()), 1, parts))
    return reduce(with_round, inputs[1:], replace(own, input=inputs[0]))


def test_each_batch_keeps_its_least_time_with_the_machines_speed_at_that_time():
    own = measured([(0.3, 1.7e-4), (0.6, 1e-4)], [(0.2, 1e-4), (0.9, 1.7e-4)], [(0.3, 1.7e-4)])
    assert (own.input.cost.loading, own.input.cost.reference) == pytest.approx((0.4, 1e-4))
    assert (own.input.rounds, own.cost["input_time"]) == (3, 0.1)


def test_a_slowdown_fails_though_the_machine_was_slow_in_most_rounds():
    own = measured([(0.7, 1.7e-4)], [(0.5, 1e-4)], [(0.7, 1.7e-4)])
    assert told(judge(stored(job(0.4)), own)) == [("regression", "input-bound")]


@pytest.mark.parametrize(("old", "rounds"), [(None, 12), (0.8, 1), (0.65, 12), (0.45, 5), (0.3, 2)])
def test_a_narrow_failure_has_as_many_rounds_as_a_baseline(old, rounds):
    so_far = (measured(*[[(0.8, 1e-4)]] * n) for n in range(1, 20))
    baseline = old and stored(job(old))
    enough = next(e for e in so_far if not wants_round(e, baseline, Settings(), store=not old))
    assert enough.input.rounds == rounds


def test_a_batch_that_always_met_a_slow_machine_does_not_fail():
    own = measured(*[[(0.4, 1e-4), (0.4, 1e-4), (0.68, 1.7e-4)]] * 5)
    assert told(judge(stored(job(0.4)), own)) == [("inconclusive", "input-bound")]


@pytest.mark.parametrize(
    ("new", "fails"),
    [
        (job(0.1, step=0.06), False),
        (job(0.3, step=0.06), False),
        (job(0.3, step=0.06, rounds=1), True),
        (job(0.3, step=0.06, reference=0.75e-4), True),
        (job(0.1, step=0.11), True),
        (job(0.4, step=0.06, workers=8), True),
    ],
    ids=["faster", "a quarter", "unconfirmed", "a faster machine", "slower in all", "more workers"],
)
def test_a_step_may_take_work_over_from_the_host(new, fails):
    assert (("regression", "step-time") in told(judge(stored(job(0.4)), new))) == fails


@pytest.mark.parametrize(
    ("loading", "step", "is_wanted"),
    [(0.3, 0.06, True), (0.3, 0.05, False), (0.4, 0.06, False), (0.1, 0.06, False)],
)
def test_a_small_gain_is_measured_again_if_it_would_excuse_the_step(loading, step, is_wanted):
    new = job(loading, step=step, rounds=1)
    assert wants_round(new, stored(job(0.4)), Settings(), store=False) == is_wanted


def test_input_that_was_too_short_to_count_grows_with_the_batch():
    found = told(judge(stored(batch(64, 0.001, 0)), batch(256, 0.004, 0.0036)))
    assert ("regression", "input-bound") not in found


@pytest.mark.parametrize(("loading", "is_said"), [(0.1, False), (0.4, True)])
def test_a_profile_says_that_a_shorter_step_would_only_wait_longer(loading, is_said):
    own = job(loading)
    own = replace(own, cost=own.cost | {"exposed_time.layout": 0.01})
    (saving,) = (
        e for e in profile(merge([snapshot(own)]), Policy()).findings if e.rule == "step-time"
    )
    assert ("The job gains that only once its input keeps up." in saving.details) == is_said


def test_a_smaller_batch_is_reported_with_the_input_that_it_still_has():
    report = judge(stored(batch(1000, 0.001, 0.004)), batch(100, 0.0006, 0))
    assert report.findings[0].message == "50% fewer samples a second, about 200,000 → 100,000"
    estimate = report.workloads[0].estimate
    assert (estimate.samples_before, estimate.throughput.samples) == (200_000, 100_000)


def test_the_base_decides_if_there_is_one():
    slower = job(0.8)
    assert told(judge(stored(job(0.4)), replace(slower, base=Base("main", slower)))) == []
    with_base = replace(slower, base=Base("main", job(0.4)))
    assert told(judge(baseline_of(slower), with_base)) == [("regression", "input-bound")]


def test_a_baseline_without_input_does_not_judge_it():
    assert told(judge(baseline_of(job(0.1)), job(0.8))) == []


def test_workers_beyond_the_cores_overlap_only_their_sleeps():
    cost = InputCost(loading=0.8, loading_sleep=0.8, workers=32, cores=8)
    assert waiting.loading_time(cost) == 0.1


def test_the_input_survives_its_file():
    old = stored(job(0.4, lines={"123456": 0.3, "1e3456": 0.1}))
    text = baseline_format.encode(old).encode()
    assert baseline_format.decode("file", text, old.target, old.workload).input == old.input


@pytest.mark.parametrize(
    ("fastest", "latest", "readings", "settles_at"),
    [
        (0, 200, [], 200),
        (100, 110, [], 110),
        (100, 200, [190, 105, 180, 104, 103, 102], 102),
        # The earlier rounds had only met a slow core.
        (200, 300, [210, 100, 205, 101, 102, 103], 103),
    ],
)
def test_a_later_round_waits_for_a_quiet_core(monkeypatch, fastest, latest, readings, settles_at):
    left, cores = iter(readings), os.sched_getaffinity(0)
    monkeypatch.setattr(quiet_core, "cpu_reference", lambda: next(left))
    monkeypatch.setattr(quiet_core, "PATIENCE", math.inf)
    assert quiet_core.QuietCore(fastest).wait(latest) == settles_at
    assert (list(left), os.sched_getaffinity(0)) == ([], cores)


def test_the_wait_for_a_quiet_core_ends(monkeypatch):
    monkeypatch.setattr(quiet_core, "PATIENCE", 0.01)
    core = quiet_core.QuietCore(1e-9)
    assert core.wait(1) < 1
    assert core.wait(1) == 1
