"""The statistics, on seeded and on recorded samples."""

import json
import math
import random
from dataclasses import replace

import pytest
from builders import ENVIRONMENT, baseline_of, judge, result, snapshot, timed, told
from harness import ROOT

from torchgate.judge import merge, update
from torchgate.measure.timing.callgrind import normalize, parse
from torchgate.model import stats, units
from torchgate.model.policy import Policy, Settings, Tolerance
from torchgate.model.report import Comparison
from torchgate.model.samples import timing_of
from torchgate.model.snapshot import Base
from torchgate.model.timings import Instructions, Pair
from torchgate.rules import instructions, times


@pytest.mark.parametrize(
    ("tail", "freedom", "value"),
    [
        (0.025, 1, 12.706),
        (0.025, 2, 4.303),
        (0.01, 4, 3.747),
        (0.0005, 7, 5.408),
        (0.005, 30, 2.750),
    ],
)
def test_t_quantiles_match_the_tables(tail, freedom, value):
    assert stats.t_quantile(tail, freedom) == pytest.approx(value, abs=1e-3)


def noisy_pair(chance, ratio, bias=0.008):
    """Each process has a bias, both share slow phases, and single blocks get preempted."""
    scale = ratio * math.exp(chance.gauss(0, bias * (5 if chance.random() < 0.05 else 1)))
    phases = [chance.choice((1, 1, 2.1)) * 1e-6 for _ in range(4)]

    def blocks(factor):
        return tuple(
            phase * factor * (4 if chance.random() < 0.1 else chance.uniform(1, 1.02))
            for phase in phases
            for _ in range(4)
        )

    return Pair(blocks(1), blocks(scale))


def sampled(draw, family=20):
    """Sample as a run does, until the judge has seen enough."""
    current = result(target="cpu", base=Base("main", result(target="cpu"), family=family))
    while times.wants_pair(current, None, Settings()):
        current = replace(current, base=replace(current.base, pairs=(*current.base.pairs, draw())))
    return current


def states(draw, trials):
    return [times.paired(sampled(draw), None, Settings()).state for _ in range(trials)]


def test_unchanged_code_never_fails_and_is_cleared_early():
    chance = random.Random(1)
    runs = [sampled(lambda: noisy_pair(chance, 1.0)) for _ in range(200)]
    assert {times.paired(run, None, Settings()).state for run in runs} == {"same"}
    assert sum(len(run.base.pairs) for run in runs) / len(runs) < 9


def test_five_percent_is_caught():
    chance = random.Random(2)
    assert states(lambda: noisy_pair(chance, 1.05), 100).count("slower") >= 97


def test_a_slowdown_at_the_tolerance_is_inconclusive():
    chance = random.Random(3)
    found = states(lambda: noisy_pair(chance, 1.02), 60)
    assert "slower" not in found and found.count("unclear") > 45


@pytest.mark.parametrize(("ratio", "state"), [(1.0, "same"), (1.06, "slower"), (0.8, "faster")])
def test_recorded_pairs(ratio, state):
    recorded = json.loads((ROOT / "tests/data/pairs.json").read_text())
    chance = random.Random(4)

    def draw():
        pair = chance.choice(recorded)
        return Pair(tuple(pair["base"]), tuple(seconds * ratio for seconds in pair["head"]))

    assert set(states(draw, 30)) == {state}


@pytest.mark.parametrize("blocks", [2, 3, 31, 32])
def test_running_first_on_cold_caches_favours_neither_side(blocks):
    base = [1.3 if n % 2 else 1 for n in range(blocks)]
    head = [1.05 * (1 if n % 2 else 1.3) for n in range(blocks)]
    assert stats.pair_log_ratio(Pair(base, head), True) == pytest.approx(math.log(1.05))


def test_a_pair_is_precise_by_its_noise_its_length_and_the_tolerance():
    def precise(noise, blocks, target="cpu", **settings):
        chance = random.Random(6)
        sides = ([math.exp(chance.gauss(0, noise)) for _ in range(blocks)] for _ in range(2))
        return times.is_precise(result(target=target), Settings(**settings), Pair(*sides))

    assert precise(0.01, 32) and precise(0.05, 512)
    assert not precise(0.05, 32) and not precise(0, 2)
    assert precise(0.05, 32, tolerances={"timing": Tolerance(0.1)})
    assert precise(0.05, 2, target="xla-cpu")


def test_a_larger_suite_widens_the_interval():
    chance = random.Random(5)
    pairs = [noisy_pair(chance, 1.0) for _ in range(8)]
    small, large = (stats.estimate(pairs, True, family) for family in (1, 200))
    assert large.lower < small.lower < small.upper < large.upper


def paired_at(ratio, accepted=(), count=12):
    pairs = tuple(Pair((1e-6,) * 4, (1e-6 * ratio * (1 + n / 1e4),) * 4) for n in range(count))
    base = Base("abc", result(target="cpu"), pairs=pairs, accepted=accepted, commit="abc")
    return result(target="cpu", timing=timed(1e-6 * ratio), base=base)


def test_one_pair_is_inconclusive():
    report = judge(result(target="cpu"), paired_at(3, count=1))
    assert (report.verdict, told(report)) == ("pass", [("inconclusive", "timing")])


def test_an_acceptance_covers_that_change_and_that_size():
    old = baseline_of(result(target="cpu", timing=timed(1e-6)))
    assert judge(old, paired_at(1.08)).verdict == "fail"
    run = merge.merge([snapshot(paired_at(1.08))])
    (new,) = update.plan(run, {old.key: old}, Policy(), False).write
    assert update.plan(run, {new.key: new}, Policy(), False).write == (new,)
    assert [each.excuse for each in judge(new, paired_at(1.08)).findings] == ["accepted"]
    assert judge(new, paired_at(1.16)).verdict == "fail"
    assert judge(new, paired_at(1.08, accepted=new.accepted)).verdict == "fail"


def test_pairs_overrule_a_stored_timing_unless_a_package_changed():
    old = result(target="cpu", timing=timed(0.5e-6))
    assert [(f.status, f.excuse) for f in judge(old, paired_at(1.0)).findings] == [("note", "base")]
    bumped = replace(paired_at(1.0), environment=replace(ENVIRONMENT, packages={"torch": "2.9.1"}))
    assert judge(old, bumped).verdict == "fail"


@pytest.mark.parametrize(
    ("now", "expected"),
    [
        (timed(1.08e-6), []),
        (timed(1.25e-6), [("regression", "timing")]),
        (timed(2.5e-6, reference=2e-4), [("inconclusive", "timing")]),
        (timed(2.5e-6, reference=1.1e-4), [("regression", "timing")]),
        (timed(2e-6, reference=2e-4), [("inconclusive", "timing")]),
        (timed(1.2e-6, rounds=1), []),
        (timed(0.7e-6), [("improvement", "timing")]),
    ],
)
def test_stored_timings(now, expected):
    old = result(target="cpu", timing=timed(1e-6))
    assert told(judge(old, result(target="cpu", timing=now))) == expected


def test_only_a_suspect_is_measured_again():
    old = baseline_of(result(target="cpu", timing=timed(1e-6)))
    for seconds, again in ((1.01e-6, False), (1.2e-6, True)):
        first = result(target="cpu", timing=timed(seconds, rounds=1))
        assert times.wants_round(first, old, Settings(), store=False) == again


@pytest.mark.parametrize(
    "other", [{"machine": "Other CPU"}, {"torch": "2.9.0+cu128"}, {"python": "3.12.1"}]
)
def test_another_machine_or_build_is_not_comparable(other):
    new = result(target="cpu", timing=timed(9e-6), environment=replace(ENVIRONMENT, **other))
    report = judge(result(target="cpu", timing=timed(1e-6)), new)
    assert report.verdict == "pass" and "not comparable" in report.findings[0].message


def test_timing_on_xla_cpu_is_a_note_unless_gated():
    old, new = result(timing=timed(1e-6)), result(timing=timed(2e-6))
    assert told(judge(old, new)) == [("note", "timing")]
    assert judge(old, new, Policy(Settings(severities={"timing": "fail"}))).verdict == "fail"


def test_instruction_deltas_are_signed_and_largest_first():
    before = result(instructions=Instructions(1000, {"a": 600, "b": 400}))
    after = result(
        instructions=Instructions(1030, {"a": 550, "b": 400, "c": 80}), base=Base("main", before)
    )
    finding = instructions.paired(after, None, Settings())
    assert finding.status == "regression"
    assert [(each.function, each.instructions) for each in finding.deltas] == [
        ("c", 80),
        ("a", -50),
    ]
    assert (
        instructions.paired(replace(after, instructions=Instructions(1019)), None, Settings())
        is None
    )


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        (
            "at::Tensor c10::Dispatcher::call<at::Tensor, long>(c10::Op const&, long) const [clone .isra.0]",
            "c10::Dispatcher::call",
        ),
        ("at::(anonymous namespace)::wrap(long)'2", "at::wrap"),
        ("operator new(unsigned long)", "operator new"),
        ("std::function<void ()>::operator()() const", "std::function::operator()"),
        ("malloc_consolidate.part.0", "malloc_consolidate"),
        ("0x00000000001a2b3c", "(unnamed in libc10)"),
    ],
)
def test_function_names_do_not_depend_on_the_build(symbol, name):
    assert normalize(symbol, "/opt/env/lib/libc10.so.1") == name


def test_a_callee_is_not_counted_in_its_caller():
    dump = [
        "ob=/lib/x.so",
        "fn=outer",
        "0 5",
        "cfn=inner",
        "calls=2 0",
        "0 70",
        "0 1",
        "fn=inner",
        "0 70",
    ]
    assert parse(dump) == {"outer": 6, "inner": 70}


def test_only_the_digits_that_the_noise_supports_are_shown():
    assert units.spread(2.19431e-6, 3.1e-8) == "2.19 µs (IQR 31 ns)"
    assert units.spread(2.19431e-6, 4e-7) == "2.2 µs (IQR 400 ns)"
    assert units.duration(999.96e-9) == "1.00 µs"
    assert (
        units.ratio(Comparison("paired", 1, 0, 1, 0, 1.0651, 1.0582, 1.0713))
        == "×1.065 [1.058, 1.071]"
    )
    assert units.ratio(Comparison("paired", 1, 0, 1, 0, 1.2651, 1.1, 1.4)) == "×1.27 [1.10, 1.40]"


@pytest.mark.parametrize(
    ("total", "machine", "status"), [(1030, "Test CPU", "regression"), (2000, "Zen", "note")]
)
def test_stored_instructions_hold_on_their_own_machine_class(total, machine, status):
    run = merge.merge([snapshot(result(instructions=Instructions(1000, {"a": 1000})))])
    (old,) = update.plan(run, {}, Policy(), False).write
    new = result(
        instructions=Instructions(total, {"a": total}),
        environment=replace(ENVIRONMENT, machine=machine),
    )
    assert told(judge(old, new)) == [(status, "instructions")]


def test_a_glob_never_sets_the_timing_tolerance():
    loose = Policy(Settings(tolerances={"*": Tolerance(absolute=1)}))
    assert judge(result(target="cpu"), paired_at(2), loose).verdict == "fail"


def waiting(timing, share):
    rounds = (replace(each, waited=(share,) * len(each.samples)) for each in timing.rounds)
    return replace(timing, rounds=tuple(rounds))


@pytest.mark.parametrize(
    ("before", "now", "status"),
    [(0, 0.01, "regression"), (0, 0.3, "inconclusive"), (0.3, 0.3, "regression")],
)
@pytest.mark.parametrize("origin", ["workload", "record"])
def test_a_stored_timing_fails_only_on_a_machine_that_is_as_quiet(before, now, status, origin):
    old, new = (
        result(target="cpu", origin=origin, timing=waiting(timed(seconds), share))
        for seconds, share in ((1e-6, before), (1.5e-6, now))
    )
    assert told(judge(old, new)) == [(status, "timing")]


def test_a_time_that_a_count_explains_is_its_effect():
    old = result(target="cpu", timing=timed(1e-6))
    [found] = judge(
        old, result(target="cpu", counts={"host_syncs": 1}, timing=timed(2e-6))
    ).findings
    assert (found.rule, found.effects[-1].metric, round(found.timing.ratio)) == (
        "host-sync",
        "timing",
        2,
    )


def test_a_stored_timing_that_was_not_measured_is_noted():
    old = result(target="cpu", timing=timed(1e-6))
    assert told(judge(old, result(target="cpu"))) == [("note", "timing")]


def test_an_improvement_needs_every_round_and_a_baseline_from_a_quiet_machine():
    def under_load(timing):
        return timing_of([replace(each, waited=(0.4,) * 21) for each in timing.rounds])

    quiet, faster = timed(1e-3), timed(0.6e-3)
    lucky_once = timing_of([*quiet.rounds, faster.rounds[0]])
    for old, new, expected in (
        (quiet, faster, [("improvement", "timing")]),
        (quiet, lucky_once, []),
        (under_load(quiet), under_load(faster), []),
        (under_load(quiet), faster, [("inconclusive", "timing")]),
    ):
        assert (
            told(judge(result(target="cpu", timing=old), result(target="cpu", timing=new)))
            == expected
        )
