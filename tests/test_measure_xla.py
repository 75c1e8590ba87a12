"""What a run records on real torch_xla."""

import json
import sys

import pytest
from harness import ROOT, Project

SUITE = """
import torch_xla
import torch_xla.debug.metrics as met
import torchvision

def boxes(device):
    corners = torch.rand(8, 2)
    return torch.cat([corners, corners + 1], dim=1).to(device), torch.rand(8).to(device)

@workload(device="xla", params={"copy": [1, 2]}, timing=False)
def cold(device, copy):
    x = torch.ones(3).to(device)
    values = iter(range(1456, 1556))
    return lambda: x * torch.tensor(next(values), device=device)

@workload(device="xla", timing=False)
def compiled_nms(device):
    b, s = boxes(device)
    f = torch.compile(lambda: torchvision.ops.nms(b, s * 2, 0.5), backend="openxla")
    return f

@workload(device="xla", warmup=1, steps=3, timing=False)
def cleared_mid_step(device):
    b, s = boxes(device)
    f = torch.compile(lambda x, tag: x + len(tag), backend="openxla")
    tags = iter(["a", "bb", "ccc", "dddd"])
    def step():
        torchvision.ops.nms(b, s, 0.5)
        return f(s, next(tags))
    return step

@workload(device="xla", timing=False)
def clears_everything(device):
    x = torch.ones(3).to(device)
    def step():
        (x + x).cpu()
        met.clear_all()
    return step

@workload(device="xla", timing=False)
def attention(device):
    q = torch.randn(2, 8, 4, dtype=torch.bfloat16).to(device)
    image, kernel = torch.randn(1, 4, 8, 8).to(device), torch.randn(6, 2, 3, 3).to(device)
    def step():
        scores = torch.einsum("bqd,bkd->bqk", q, q)
        return scores, (q @ q.mT) + (q @ q.mT), torch.nn.functional.conv2d(image, kernel, groups=2)
    return step

@workload(device="xla", timing=False)
def backward_fallback(device):
    x = torch.randn(4, 8).to(device).requires_grad_()
    def step():
        gated = torch.nn.functional.glu(x)
        gated.sum().backward()
    return step

@workload(device="xla", timing=False)
def kept_gradients(device):
    w = torch.randn(16).to(device).requires_grad_()
    def step():
        w.grad = None
        w.tanh().sum().backward()
    return step

@workload(device="xla", timing=False)
def viewed(device):
    x = torch.randn(4, 8).to(device)
    return lambda: x.tanh().t().reshape(2, 16)

@workload(device="xla", timing=False)
def growing(device):
    state = [torch.zeros(1, 4).to(device)]
    def step():
        state[0] = torch.cat([state[0], state[0][:1]])
    return step

@workload(device="xla", timing=False)
def branching(device):
    x = torch.ones(4).to(device)
    steps = iter(range(99))
    def step():
        y = x + x
        if next(steps) == 5:
            y = y.tanh()
        return y.sum()
    return step
"""


@pytest.fixture(scope="module")
def measured(shared_project):
    shared_project.workloads(SUITE)
    shared_project.torchgate("run", expect=0)
    return shared_project.measured()


def test_no_probe_is_unavailable(measured):
    assert [each["unavailable"] for each in measured.values()] == [{}] * len(measured)


def test_each_workload_starts_with_cold_caches(measured):
    first, second = measured["cold[copy=1]"], measured["cold[copy=2]"]
    assert first["warmup"]["counts"] == second["warmup"]["counts"]
    assert second["warmup"]["counts"]["compiles"] == [1, 0]
    assert second["steady"]["counts"]["transfers_to_device"] == [1] * 8
    assert second["steady"]["counts"]["bytes_to_device"] == [8] * 8


def test_every_kind_of_metric_is_kept(measured):
    metrics = measured["cold[copy=1]"]["steady"]["metrics"]
    units = {
        name: metrics[name]["unit"] for name in ("ExecuteTime", "OutboundData", "TensorsGraphSize")
    }
    assert units == {"ExecuteTime": "ns", "OutboundData": "bytes", "TensorsGraphSize": "value"}


def test_fallbacks_from_any_namespace_count_under_compile(measured):
    assert measured["compiled_nms"]["steady"]["fallback_ops"] == {"torchvision::nms": [1] * 8}


def test_counts_survive_being_cleared(measured):
    steady = measured["cleared_mid_step"]["steady"]
    assert steady["fallback_ops"] == {"torchvision::nms": [1, 1, 1]}
    assert steady["counts"]["dynamo_recompiles"] == [1, 1, 1]
    assert measured["clears_everything"]["steady"]["counts"]["host_syncs"] == [1] * 8


def test_flops_count_einsum_and_merge_duplicates(measured):
    cost = measured["attention"]["cost"]
    assert cost["flops.bf16"] == 2 * (2 * 2 * 8 * 8 * 4)
    assert cost["flops.f32"] == 2 * (6 * 6 * 6) * (2 * 3 * 3)


def test_an_output_and_its_views_count_once(measured):
    assert measured["viewed"]["cost"]["output_bytes"] == 4 * 8 * 4


def test_a_backward_op_is_charged_to_its_forward_line(measured):
    sites = measured["backward_fallback"]["sites"]
    lines = [each["at"]["source"] for each in sites if "aten::glu_backward" in each["figures"]]
    assert lines == ["gated = torch.nn.functional.glu(x)"]


def test_gradients_that_outlive_the_step_have_a_line(measured):
    assert (
        sum(
            each["figures"].get("gradient_bytes", 0) for each in measured["kept_gradients"]["sites"]
        )
        == 16 * 4
    )


def test_a_recompile_is_explained_by_the_first_op_that_differs(measured):
    shape, flow = measured["growing"]["clues"][0], measured["branching"]["clues"][0]
    assert "f32[2,4] → f32[3,4]" in shape["text"] and "torch.cat" in shape["locations"][0]["source"]
    assert "Control flow" in flow["text"]
    assert [each["source"] for each in flow["locations"]] == [
        "y = y.tanh()",
        "if next(steps) == 5:",
    ]


def test_observing_changes_no_count(shared_project, measured):
    """The same step, counted by hand in a plain process."""
    script = """
        import json, torch_xla, torch_xla.debug.metrics as met
        from workloads.suite import backward_fallback
        step = backward_fallback(torch_xla.device())
        for n in range(10):
            if n == 2:
                met.clear_all()
            step()
            torch_xla.sync(wait=True)
        print(json.dumps({n: met.counter_value(n) for n in met.counter_names() if "::" in n}))
    """
    shared_project.write("by_hand.py", script)
    by_hand = json.loads(shared_project.run(sys.executable, "by_hand.py", expect=0).out)
    counters = measured["backward_fallback"]["steady"]["counters"]
    assert by_hand == {name: sum(series) for name, series in counters.items() if "::" in name}


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    path = tmp_path_factory.mktemp("suite") / "snapshot.json"
    Project(ROOT).torchgate("run", "--no-timing", "-o", path, expect=0, offline=True)
    return path


def test_the_projects_own_suite_meets_its_baselines(suite):
    done = Project(ROOT).check(suite)
    assert done.code == 0 and done.findings(None, "improvement") == [], done.out


def test_spmd_and_dynamo_executions_are_counted(suite):
    measured = Project(suite.parent).measured()
    spmd, compiled = measured["spmd_step"], measured["pending_input"]
    assert spmd["environment"]["devices"] == 4 and spmd["cost"]["collectives"] >= 1
    assert spmd["steady"]["counts"]["executions"] == [1] * 8
    assert compiled["steady"]["counts"]["DynamoSyncInputExecuteTime"] == [1] * 8
    assert compiled["steady"]["counts"]["executions"] == [2] * 8
    assert compiled["steady"]["metrics"]["ExecuteTime"]["samples"] == [2] * 8
    assert measured["nms"]["environment"]["packages"]["torchvision"] == "0.24.0"


def test_watching_ops_changes_no_graph(project):
    script = """
        import contextlib, torch, torch_xla, torch_xla.debug.metrics as met
        import tempfile
        from torchgate.worker.backends import backend_for
        from torchgate.worker.passes.observer import Observer
        from torchgate.model.messages import Pass
        observer = Observer(backend_for("xla"), Pass.TRACE, scratch=tempfile.mkdtemp(dir="."))
        for mode in (contextlib.nullcontext(), observer):
            met.clear_all()
            with mode:
                table, row = torch.zeros(4, 4, device="xla"), torch.randn(4).to("xla")
                table[1] += row
                result = (table.t() @ table)[:, 1:3]
                torch_xla.sync(wait=True)
            print(met.counter_value("UncachedCompile"))
    """
    project.write("watch.py", script)
    assert project.run(sys.executable, "watch.py", expect=0).out.split() == ["1", "None"]
