"""A change is judged against its base and its baseline both."""

from dataclasses import replace

import pytest
from builders import baseline_of, judge, policy, result, snapshot, timed, told

from torchgate.judge import merge, update
from torchgate.model.policy import Policy
from torchgate.model.snapshot import Base, StoredFigures
from torchgate.model.timings import Instructions, Pair


def syncs(count):
    return result(counts={"host_syncs": count})


def on(base, head, stored=None, **fields):
    """`stored` is the result that the base's own baseline file was made from."""
    if stored:
        file = baseline_of(stored)
        fields["stored"] = StoredFigures(file.steps, file.counters, file.fallback_ops, file.cost)
    return replace(head, base=Base("main", base, commit="c", **fields))


def updated(old, new):
    baselines = {old.key: old} if old else {}
    return update.plan(merge.merge([snapshot(new)]), baselines, Policy(), False).write[0]


@pytest.mark.parametrize("head", [2, 1])
def test_undoing_a_gain_that_the_baseline_lacks_fails(head):
    (finding,) = judge(syncs(2), on(syncs(0), syncs(head), syncs(2))).findings
    assert (finding.status, finding.baseline, finding.current) == ("regression", 0, 8 * head)
    assert "Compared with the base" in finding.details[0]


def test_update_accepts_that_for_this_change_only():
    change = on(syncs(0), syncs(1), syncs(1))
    accepted = updated(baseline_of(syncs(1)), change)
    assert judge(accepted, change).findings == ()
    assert judge(accepted, on(syncs(0), syncs(2), syncs(1))).verdict == "fail"
    later = on(syncs(0), syncs(1), syncs(1), accepted=accepted.accepted)
    assert judge(accepted, later).verdict == "fail"


def test_a_baseline_that_the_change_raises_or_adds_is_its_acceptance():
    assert judge(syncs(1), on(syncs(0), syncs(1), syncs(0))).findings == ()
    first = replace(syncs(1), base=Base("main", syncs(0), commit="c", stored=StoredFigures()))
    assert judge(syncs(1), first).findings == ()


def test_a_fallback_that_only_the_changed_baseline_has():
    stored = result(counts={"host_syncs": 2}, fallbacks={"aten::op": 1})
    change = on(syncs(0), syncs(1), syncs(0))
    assert judge(stored, change, policy("allow_fallbacks: aten::op")).verdict == "pass"


def test_a_figure_that_the_baseline_leaves_out_is_not_judged_against_the_base():
    cheap, costly = (result(cost={"flops": flops}) for flops in (100, 200))
    assert judge(result(), on(cheap, costly, result())).findings == ()


@pytest.mark.parametrize(
    ("base", "head", "verdict"), [(104, 108, "fail"), (108, 112, "fail"), (108, 108, "pass")]
)
def test_small_rises_add_up_against_the_baseline(base, head, verdict):
    stored, before, after = (result(cost={"flops": n}) for n in (100, base, head))
    assert judge(stored, on(before, after, stored)).verdict == verdict


@pytest.mark.parametrize(("head", "verdict"), [(1060, "fail"), (1050, "pass")])
def test_so_do_instructions(head, verdict):
    stored, before, after = (result(instructions=Instructions(n)) for n in (1000, 1050, head))
    assert judge(updated(None, stored), on(before, after)).verdict == verdict


@pytest.mark.parametrize(("grown", "verdict"), [("_PyObject_Free", "pass"), ("at::empty", "fail")])
def test_an_allocator_that_takes_another_path_adds_nothing_to_the_base(grown, verdict):
    stored, before = (result(instructions=Instructions(n, {grown: 200})) for n in (10_000, 10_500))
    after = result(instructions=Instructions(10_545, {grown: 245}))
    assert judge(updated(None, stored), on(before, after)).verdict == verdict


@pytest.mark.parametrize(("ratio", "verdict"), [(1.015, "fail"), (1.0, "pass")])
def test_so_does_time(ratio, verdict):
    pairs = tuple(Pair((1e-6,) * 4, (1e-6 * ratio * (1 + n / 1e4),) * 4) for n in range(12))
    head = on(result(target="cpu"), result(target="cpu", timing=timed(1.2e-6)), pairs=pairs)
    assert judge(result(target="cpu", timing=timed(1e-6)), head).verdict == verdict


def test_a_base_that_lost_the_figure_or_borrowed_from_the_change_excuses_nothing():
    stored, costly = (result(cost={"flops": flops}) for flops in (100, 200))
    assert judge(stored, on(costly, costly)).verdict == "pass"
    assert judge(stored, on(result(), costly)).verdict == "fail"
    borrowing = on(costly, costly, borrowed="opened config.json")
    assert told(judge(stored, borrowing)) == [("regression", "flops"), ("note", "base")]
