"""An allowance or an improvement covers its own costs, within a bound, and nothing else."""

import pytest
from builders import judge, policy, result, told

from torchgate.model.snapshot import Overhead, Window

SUITE = """
import itertools
import torch_xla
from torch import einsum
from settings import BAD

def declare(function):
    def setup(device):
        x, table = torch.randn(64, 64).to(device), torch.randn(64, 64)
        steps = itertools.count(1)
        return lambda: function(x, table, next(steps))
    workload(device="xla", name=function.__name__, timing=False)(setup)

@declare
def sync_alone(x, table, n):
    return (x @ x).sum().item() if BAD else (x @ x).sum()

@declare
def sync_now_and_then(x, table, n):
    y = (x @ x).sum()
    return y.item() if BAD and n % 4 == 0 else y

@declare
def sync_that_repeats_work(x, table, n):
    h = x @ x
    scale = h.max()
    return (h / (scale.item() if BAD else scale)).sum()

@declare
def sync_and_matmuls(x, table, n):
    return (x @ x @ x @ x @ x @ x @ x).sum().item() if BAD else (x @ x).sum()

@declare
def sync_and_one_matmul(x, table, n):
    return (x @ x @ x).sum().item() if BAD else (x @ x).sum()

@declare
def sync_and_an_einsum(x, table, n):
    y = einsum("ij,jk->ik", x, x).sum()
    return y.item() * einsum("ij,kj->ik", x, x) if BAD else y

@declare
def sync_and_merged_work(x, table, n):
    return (x @ x @ x).sum().item() if BAD else (x @ x).sum() + (x @ x).mean()

@declare
def fallback_twice_and_download(x, table, n):
    small = x[0, :4].median() if BAD else None
    large = x.repeat(8, 8).median()
    return small, large, (x if BAD else x.sum()).repeat(2, 2).cpu()

@declare
def sync_of_a_large_tensor(x, table, n):
    return x.repeat(32, 1).cpu() if BAD else x.repeat(32, 1)

@declare
def fallback_alone(x, table, n):
    return (x @ x).median() + 1 if BAD else (x @ x).mean() + 1

@declare
def fallback_and_shapes(x, table, n):
    return x[:n].median() if BAD else x.mean()

@declare
def fallback_and_upload(x, table, n):
    return (x + table.to(x.device)).median() if BAD else (x + x).mean()

@declare
def fallback_and_another_graph(x, table, n):
    y = x.median() if BAD else x.mean()
    y = y + 1
    if BAD:
        torch_xla.sync()
    return y * 2
"""
POLICY = """
workloads:
  "sync_*": {tolerances: {host_syncs: 8}}
  "fallback_*": {allow_fallbacks: [aten::median]}
"""


@pytest.fixture(scope="module")
def checked(shared_project):
    shared_project.workloads(SUITE)
    shared_project.write("torchgate.yml", POLICY)
    shared_project.write("settings.py", "BAD = 0")
    shared_project.torchgate("update", expect=0)
    shared_project.write("settings.py", "BAD = 1")
    return shared_project.check(expect=1)


@pytest.mark.parametrize(
    ("name", "rules"),
    [
        ("sync_alone", []),
        ("sync_now_and_then", []),
        ("sync_that_repeats_work", []),
        ("sync_and_matmuls", ["flops"]),
        ("sync_and_one_matmul", ["flops"]),
        ("sync_and_an_einsum", ["flops"]),
        ("sync_and_merged_work", ["flops"]),
        ("fallback_twice_and_download", ["download"]),
        ("sync_of_a_large_tensor", ["download"]),
        ("fallback_alone", []),
        ("fallback_and_shapes", ["recompile"]),
        ("fallback_and_upload", ["upload"]),
        ("fallback_and_another_graph", ["execution"]),
    ],
)
def test_an_allowance_on_real_xla(checked, name, rules):
    assert [each["rule"] for each in checked.findings(name, "regression")] == rules


def test_an_allowed_fallback_shows_what_it_brings(checked):
    (note,) = [each for each in checked.findings("fallback_alone") if each["rule"] == "fallback"]
    assert {"host_syncs", "bytes_from_device"} <= {each["metric"] for each in note["effects"]}


def joined(memory, executions=1, syncs=1, **stored):
    before = {"host_syncs": syncs, "executions": syncs + 1}
    old = result(counts=before, cost={"compiled_memory": 1e8} | stored)
    return judge(old, result(counts={"executions": executions}, cost={"compiled_memory": memory}))


def test_removing_a_sync_allows_for_the_graphs_that_it_joins():
    assert told(joined(2e8)) == [("improvement", "host-sync")]
    assert told(joined(1e10)) == told(joined(2.2e8)) == [("regression", "memory")]
    assert joined(4e8, syncs=3).verdict == "pass"
    assert joined(2e8, executions=2).verdict == "fail"


def test_a_baseline_that_knows_its_graphs_sum_bounds_the_join_by_it():
    assert joined(1.2e8, joined_memory=1.1e8).verdict == "pass"
    assert joined(2e8, joined_memory=1.1e8).verdict == "fail"


def test_an_allowed_fallback_brings_the_bytes_that_it_was_seen_to_move():
    def verdict(downloaded):
        seen = {"aten::op": Overhead(8, {"host_syncs": 8, "bytes_from_device": 8e6})}
        counts = {"host_syncs": 1, "bytes_from_device": downloaded}
        new = result(counts=counts, fallbacks={"aten::op": 1}, overheads=seen)
        old = result(counts={"bytes_from_device": 0})
        return judge(old, new, policy("allow_fallbacks: aten::op")).verdict

    assert (verdict(1e6), verdict(1e6 + 1)) == ("pass", "fail")


def test_a_recordings_rare_fallback_brings_what_its_steps_moved():
    rare = [0, 0, 0, 1] * 2
    counts = {"host_syncs": rare, "bytes_from_device": [10**6 * calls for calls in rare]}
    new = result(counts=counts, fallbacks={"aten::op": rare}, origin="record")
    old = result(counts={"bytes_from_device": 0}, origin="record")
    assert judge(old, new, policy("allow_fallbacks: aten::op")).verdict == "pass"


def test_a_sync_that_the_warm_up_had_brings_no_compile():
    new = {"counts": {"host_syncs": 1, "compiles": [1] + [0] * 7}}
    warm = Window(2, counts={"host_syncs": (1, 1)})
    tolerant = policy("tolerances: {host_syncs: 8}")
    assert judge(result(), result(**new), tolerant).verdict == "pass"
    assert judge(result(), result(**new, warmup=warm), tolerant).verdict == "fail"


@pytest.mark.parametrize(
    ("before", "after", "rule"),
    [
        (
            {"flops": 100, "flops.bf16": 10, "flops.f32": 90},
            {"flops": 100, "flops.bf16": 60, "flops.f32": 10, "flops.f64": 30},
            "dtype",
        ),
        (
            {"compiled_ops": 1000, "traced_ops": 1000},
            {"compiled_ops": 300, "traced_ops": 1200},
            "not-compiled",
        ),
        (
            {"aliased_bytes": 9e6, "output_bytes": 9e6},
            {"aliased_bytes": 2e6, "output_bytes": 4e6},
            "aliasing",
        ),
    ],
)
def test_a_gain_in_a_figure_does_not_hide_a_loss_in_it(before, after, rule):
    assert told(judge(result(cost=before), result(cost=after))) == [("regression", rule)]


@pytest.mark.parametrize("share", ["", "20%", "5%"])
def test_a_share_keeps_the_defaults_amount(share):
    rules = policy(f"tolerances: {{memory: {share}}}") if share else None
    old = result(cost={"compiled_memory": 10_000})
    assert judge(old, result(cost={"compiled_memory": 14_000}), rules).verdict == "pass"
    assert judge(old, result(cost={"compiled_memory": 14_200}), rules).verdict == "fail"
