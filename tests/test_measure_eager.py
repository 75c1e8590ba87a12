"""The same guard without torch_xla, on torch 2.9 and on a current torch."""

import sys

import pytest
from harness import CURRENT_TORCH, Project, sources

SUITE = """
import logging
import sys
from settings import BAD

x, w = torch.randn(64, 64), torch.randn(64, 64)
kept = []

@workload(timing=False)
def item():
    def step():
        total = (x @ w).sum()
        if BAD:
            total = total.item()
        return total
    return step

@workload(timing=False)
def mask():
    return lambda: x[x > 0].sum() if BAD else (x * (x > 0)).sum()

@workload(timing=False)
def upcast():
    narrow = x.bfloat16()
    bias = torch.zeros(64, dtype=torch.float32 if BAD else torch.bfloat16)
    def step():
        h = narrow + bias
        return h @ h
    return step

@workload(timing=False)
def leak():
    def step():
        h = x.tanh()
        if BAD:
            kept.append(h)
    return step

@workload(timing=False)
def activations():
    def step():
        h, seen = x, []
        for _ in range(20):
            h = h.tanh()
            if BAD:
                seen.append(h)
    return step

@workload(timing=False)
def two_faults():
    def step():
        y = torch.stack([row.tanh() for row in x]) if BAD else x.tanh()
        return y.sum().tolist() if BAD else y.sum()
    return step

@workload(timing=False)
def graph_break():
    @torch.compile(backend="eager")
    def f(h):
        for _ in range(2):
            h = h.tanh()
            if BAD:
                logging.getLogger("w").debug("layer")
        return h
    return lambda: f(x)

@workload(timing=False, steps=4)
def guard():
    f = torch.compile(lambda h, tag: h + len(tag), backend="eager")
    tags = ("t" * n for n in range(1, 99))
    return lambda: f(x, next(tags) if BAD else "t")

@workload(timing=False)
def limit():
    f = torch.compile(lambda h, tag: h - len(tag), backend="eager")
    tags = ("t" * n for n in range(1, 99))
    return lambda: f(x, next(tags) if BAD else "t")

@workload(timing=False)
def dropped():
    def f(h):
        return (h @ w).tanh()
    run = f if BAD else torch.compile(f, backend="eager")
    return lambda: run(x)

@workload(timing=False)
def harmless():
    model = torch.nn.Linear(64, 64)
    optimizer = torch.optim.Adam(model.parameters())
    def step():
        optimizer.zero_grad()
        y = x @ model.weight.T + model.bias if BAD else model(x)
        y.square().mean().backward()
        optimizer.step()
    return step

@workload(timing=False)
def inference():
    assert not {"yaml", "click", "msgspec", "torch_xla"} & sys.modules.keys()
    q = torch.randn(1, 2, 8, 4)
    @torch.inference_mode()
    def step():
        return torch.nn.functional.linear(x, w), torch.nn.functional.scaled_dot_product_attention(q, q, q)
    return step
"""


@pytest.fixture(scope="module", params=[sys.executable, CURRENT_TORCH], ids=["2.9", "current"])
def outcome(request, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("eager"))
    project.workloads(SUITE)
    project.write("settings.py", "BAD = 0")
    project.torchgate("update", "--python", request.param, expect=0)
    project.write("settings.py", "BAD = 1")
    return project, project.check("--python", request.param, expect=1)


@pytest.mark.parametrize(
    ("name", "rule", "source"),
    [
        ("item", "host-sync", "total = total.item()"),
        ("mask", "host-sync", "x[x > 0]"),
        ("upcast", "dtype", "bias = torch.zeros"),
        ("leak", "leak", "kept.append(h)"),
        ("activations", "memory", "seen.append(h)"),
        ("graph_break", "graph-break", ".debug("),
        ("guard", "dynamo-recompile", "next(tags)"),
        ("limit", "recompile-limit", "next(tags)"),
        ("dropped", "not-compiled", "(h @ w).tanh()"),
    ],
)
def test_each_fault_has_one_diagnosis_and_its_line(outcome, name, rule, source):
    (finding,) = outcome[1].findings(name, "regression")
    assert finding["rule"] == rule
    assert any(source in line for line in sources(finding)[:3])


def test_peak_memory_sees_tensors_being_freed(outcome):
    assert outcome[0].baseline("cpu", "activations")["cost"]["peak_memory"] == 2 * 64 * 64 * 4


def test_independent_faults_are_separate_findings(outcome):
    assert [each["rule"] for each in outcome[1].findings("two_faults")] == ["op-count", "host-sync"]


def test_dynamo_gives_its_reasons(outcome):
    assert "tag == " in outcome[1].findings("guard")[0]["details"][0]
    assert "Dynamo's reason" in outcome[1].findings("graph_break")[0]["details"][0]


def test_a_refactor_is_quiet_and_every_probe_works(outcome):
    assert outcome[1].findings("harmless") == []
    assert [each for each in outcome[1].findings() if each["rule"] == "probe"] == []


def test_what_the_target_cannot_give_is_absent(outcome):
    stored = outcome[0].baseline("cpu", "harmless")
    assert stored["counters"]["host_syncs"] == 0
    assert not {"compiles", "executions", "transfers_to_device"} & stored["counters"].keys()
    assert not {"aliased_inputs", "compiled_memory"} & stored["cost"].keys()


def test_flops_in_inference_mode(outcome):
    assert outcome[0].baseline("cpu", "inference")["cost"]["flops"] == 2 * 64**3 + 2 * (
        2 * 2 * 8 * 8 * 4
    )


def test_a_probe_whose_private_api_is_gone_steps_aside(project):
    project.workloads(
        "@workload(timing=False)\ndef a():\n    return lambda: torch.ones(9, 9) @ torch.ones(9, 9)"
    )
    project.torchgate("update", expect=0)
    stored = project.baseline("cpu", "a")
    gone = "del torch._dynamo.utils.graph_break_reasons, torch.utils.flop_counter.flop_registry\n"
    project.workloads(
        gone + "@workload(timing=False)\ndef a():\n    return lambda x=torch.ones(1): x.item()"
    )
    project.torchgate("run", expect=0)
    found = [
        (f["status"], f["metric"]) for f in project.check("snapshot.json", expect=3).findings()
    ]
    assert found == [("error", "dynamo"), ("error", "flops"), ("regression", "host_syncs")]
    assert project.cli("update", "snapshot.json").code == 3
    assert project.baseline("cpu", "a")["cost"]["flops"] == stored["cost"]["flops"] == 2 * 9**3


def test_torch_tpus_compile_count_is_read_where_it_is_offered(project):
    script = """
        import itertools, types, torch
        from torchgate.model.snapshot import Result
        from torchgate.worker.backends import backend_class
        from torchgate.worker.passes.observer import Observer
        from torchgate.model.messages import Pass
        def watch():
            with Observer(backend_class("tpu")("cpu"), Pass.COUNT) as observer:
                observer.start(), observer.begin(), observer.end()
                result = observer.finish(Result("", ""))
            print(result.steady.counts.get("compiles"), *result.unavailable)
        torch.tpu = types.SimpleNamespace(_get_cache_misses=itertools.count(3).__next__)
        watch()
        del torch.tpu._get_cache_misses
        watch()
    """
    project.write("meter.py", script)
    assert project.run(sys.executable, "meter.py", expect=0).out == "(1,)\nNone tpu_compiles\n"
