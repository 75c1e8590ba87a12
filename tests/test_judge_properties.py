"""What must hold of the judge for any figures and any policy."""

from dataclasses import replace

from builders import baseline_of, judge, result, site, snapshot
from hypothesis import assume, given
from hypothesis import strategies as st

from torchgate.formats import baseline as baseline_format
from torchgate.judge import merge, update, workload
from torchgate.judge.decide import Status, decide
from torchgate.model.policy import Policy, Settings, Tolerance
from torchgate.model.snapshot import Base, StoredFigures
from torchgate.rules import FIGURES, RULES

OP = "aten::median"
COUNTS = ["compiles", "executions", "host_syncs", "transfers_to_device", "dynamo_recompiles"]
BYTES = ["bytes_to_device", "bytes_from_device"]
COSTS = ["flops", "traced_ops", "output_bytes", "largest_graph", "compiled_memory", "collectives"]
# Less of these is worse only where it turns up in another figure.
DISPLACED = ["compiled_ops", "aliased_bytes"]
RISING = [*COUNTS, *BYTES, *COSTS, OP]
ORDER = ["pass", "fail", "error"]

amounts = st.sampled_from([0, 10, 1000, 1040, 1500, 10**6, 10**8])
figures = st.fixed_dictionaries(
    {name: st.integers(0, 3) for name in (*COUNTS, OP)}
    | dict.fromkeys((*BYTES, *COSTS, *DISPLACED), amounts)
)
names = st.sampled_from(sorted({*RISING, *RULES} - {"timing"}))
policies = st.builds(
    lambda *parts: Policy(Settings(*parts)),
    st.dictionaries(names, st.sampled_from([Tolerance(0.5), Tolerance(0, 8)]), max_size=2),
    st.dictionaries(names, st.sampled_from(["fail", "note", "ignore"]), max_size=2),
    st.sampled_from([(), (OP,)]),
)


@st.composite
def pairs(draw):
    """A baseline's figures, and the same with a few changed."""
    old, other = draw(figures), draw(figures)
    return old, old | {
        name: other[name] for name in draw(st.sets(st.sampled_from(sorted(old)), max_size=4))
    }


def measured(values, steps=8, **fields):
    counts = {name: values[name] for name in (*COUNTS, *BYTES)}
    cost = {name: values[name] for name in (*COSTS, *DISPLACED) if name in values}
    fallbacks = {OP: values[OP]} if values[OP] else {}
    # One op keeps the step from being idle.
    return result("step", "xla-cpu", counts, fallbacks, {"xla::add": 1}, steps, cost=cost, **fields)


def decided(old, new, policy):
    baseline = baseline_of(measured(old))
    return decide(workload.case_of(new, baseline, policy), baseline)


def grants_nothing(name, policy):
    """More of an allowed sync or fallback allows for more of what it brings."""
    return name not in ("host_syncs", OP) or policy == Policy()


@given(pairs(), policies, st.sampled_from(RISING), st.sampled_from([1, 5, 10**9]))
def test_making_a_figure_worse_never_improves_the_verdict(pair, policy, name, more):
    old, new = pair
    policy = policy if grants_nothing(name, policy) else Policy()
    before, after = (
        judge(measured(old), measured(values), policy).verdict
        for values in (new, new | {name: new[name] + more})
    )
    assert ORDER.index(after) >= ORDER.index(before)


@given(figures, st.sampled_from(RISING), st.sampled_from(RISING), st.data())
def test_improving_or_allowing_one_figure_hides_no_other_beyond_its_bound(old, name, other, data):
    assume(name != other)
    calls = data.draw(st.integers(0, 3))
    changed = old | {other: data.draw(st.sampled_from([0, old[other] + calls]))}
    settings = data.draw(
        st.sampled_from(
            [Settings({other: Tolerance(0, 10**12)}), Settings({}, {other: "note"}), Settings({}, {other: "ignore"})]
        )
    )  # fmt: skip
    # The bounds in rules/graph_splits.py, for one step.
    cuts = max(changed[other] - old[other], 0) if other in ("host_syncs", OP) else 0
    joins = old[other] - changed[other] if other == "host_syncs" and not changed[other] else 0
    bound = {
        **dict.fromkeys(("executions", "host_syncs", "transfers_to_device"), cuts),
        **dict.fromkeys(("traced_ops", "collectives"), cuts),
        **dict.fromkeys(("bytes_from_device", "output_bytes"), cuts * 65536),
        "bytes_to_device": cuts * 4096,
        "compiles": cuts,
        "compiled_memory": cuts * (65536 + 4096) + joins * old["compiled_memory"],
        "largest_graph": joins * old["largest_graph"],
    }.get(name, 0)
    tolerated = FIGURES[name].tolerance.allowance(old[name]) if name in FIGURES else 0
    new = changed | {name: old[name] + int(tolerated + bound) + 1}
    decision = decided(old, measured(new), Policy(settings)).decisions[name]
    assert decision.status is Status.FAILED


sites = st.lists(
    st.builds(
        lambda line, held: site(line, f"line {line}", **held),
        st.integers(1, 4),
        st.dictionaries(st.sampled_from([*COUNTS, "ops", "flops.f32", "output_bytes"]), amounts),
    ),
    max_size=3,
).map(tuple)


@given(pairs(), policies, sites, st.none() | figures)
def test_explaining_never_changes_the_verdict(pair, policy, lines, base):
    old, new = pair
    head = measured(new, sites=lines, base=base and Base("main", measured(base), commit="c"))
    failed = {
        n for n, d in decided(old, head, policy).decisions.items() if d.status is Status.FAILED
    }
    report = judge(measured(old), head, policy)
    failing = [each for each in report.findings if each.status == "regression"]
    assert report.verdict == ("fail" if failed else "pass")
    assert {each.metric for each in failing} <= failed
    assert failed <= {each.metric for finding in failing for each in (finding, *finding.effects)}


@given(pairs(), policies, st.sampled_from([3, 8, 20]), st.booleans(), st.none() | figures)
def test_update_then_check_passes_and_holds_every_figure(pair, policy, steps, traced, base):
    old = baseline_of(measured(pair[0]))
    new = measured(pair[1], steps)
    if not traced:
        lacking = dict.fromkeys((*COSTS, *DISPLACED), "trace")
        new = replace(
            new, cost={}, unavailable={"trace": "asked"}, unmeasured=lacking, skipped=("trace",)
        )
    if base:
        stored = StoredFigures(old.steps, old.counters, old.fallback_ops, old.cost)
        new = replace(new, base=Base("main", measured(base), commit="c", stored=stored))
    plan = update.plan(merge.merge([snapshot(new)]), {old.key: old}, policy, False)
    text = baseline_format.encode(plan.write[0])
    written = baseline_format.decode("b", text.encode(), old.target, old.workload)
    assert plan.complete and judge(written, new, policy).verdict == "pass"
    assert written.counters.keys() >= old.counters.keys() and written.cost.keys() >= old.cost.keys()
    assert traced or written.cost == old.cost
