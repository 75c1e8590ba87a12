"""A virtual GPU's estimates, from real ops to the reports."""

import base64
import json
import re
from itertools import pairwise

import pytest
from harness import CUDA_TORCH, XLA_PYTHON, Project, sources
from small_workloads import workloads

COMMON = """
def ones(*shape, dtype=torch.bfloat16):
    return torch.ones(shape, dtype=dtype, device=device)
x = ones(8192, 8192)
"""
MATMUL = 2 * 8192**3 / 750e12
# Each has a step, an edit that slows it, and what the advice must name.
CASES = {
    "precision": (
        "torch.set_float32_matmul_precision('high'); y = x.float() => y @ y",
        ("'high'", "'highest'"),
        "TF32",
    ),
    "vocabulary": ("head = ones(50304, 8192) => x @ head.T", ("50304", "50257"), "multiple of 8"),
    "layout": (
        "m = torch.nn.Conv2d(64, 64, 3, bias=False, device=device).half().requires_grad_(False)\n"
        "i = ones(256, 64, 56, 56, dtype=torch.half).to(memory_format=torch.channels_last); m.to(memory_format=torch.channels_last)\n"
        "=> m(i)",
        ("channels_last", "contiguous_format"),
        "channels_last",
    ),
    "overlap": (
        "h, y, side = torch.empty(4096, 8192, dtype=x.dtype).pin_memory(), ones(4096, 8192), torch.cuda.Stream()\n"
        "=>\nwith torch.cuda.stream(side): y.copy_(h, non_blocking=True)\nx @ x",
        ("stream(side)", "stream(None)"),
        "overlaps",
    ),
}
OTHERS = {
    "launches": "small = ones(8) => for _ in range(200): small.add_(1)",
    "graph": "small, g = ones(8), torch.cuda.CUDAGraph()\nwith torch.cuda.graph(g): [small.add_(1) for _ in range(200)]\n=> g.replay()",
    "compiled": "f = torch.compile(lambda a: (a.abs() * 2 + 1).relu()) => f(x)",
    "custom": "op = torch.library.custom_op('own::op', lambda a: a + 1, mutates_args=(), schema='(Tensor a) -> Tensor') => op(x)",
    "recurrent": "m, i = torch.nn.LSTM(8, 8, 2, device=device), ones(4096, 1, 8, dtype=torch.float32) => m(i)[0].sum().backward()",
    "complex": "c, m = ones(4096, 4096, dtype=torch.complex64), torch.nn.Conv1d(64, 64, 3, device=device, dtype=x.dtype) => c @ c, m(x.view(-1, 64, 8192))",
    "stall": "=>\n(x @ x).sum().item()\nfor _ in range(5000): len('')",
}


@pytest.fixture(scope="module", params=[XLA_PYTHON, CUDA_TORCH], ids=["oldest", "newest"])
def gate(request, tmp_path_factory):
    project, python = Project(tmp_path_factory.mktemp("gate")), ("--python", request.param)
    options = "virtual='h100', steps=2"
    workloads(project, {name: case[0] for name, case in CASES.items()} | OTHERS, COMMON, options)
    project.torchgate("run", "-o", "before.json", *python, expect=0)
    project.torchgate("update", "before.json", expect=0)
    slower = {name: body.replace(*edit) for name, (body, edit, _) in CASES.items()}
    workloads(project, slower | OTHERS, COMMON, options)
    chosen = (word for name in CASES for word in ("-k", name))
    project.torchgate("run", "-o", "after.json", *python, *chosen, expect=0)
    return project


@pytest.mark.parametrize("name", CASES)
def test_what_no_count_sees_fails_with_its_cause_its_seconds_and_its_line(gate, name):
    done = gate.check("after.json", expect=1)
    finding, *_ = done.findings(name, "regression")
    [row] = [each["estimate"] for each in done.report["workloads"] if each["workload"] == name]
    assert finding["rule"] == "step-time" and CASES[name][2] in finding["advice"]
    assert finding["seconds"] == pytest.approx(row["step_time"] - row["step_time_before"], 0.01)
    assert any(each in CASES[name][0].replace(*CASES[name][1]) for each in sources(finding)[:2])


def test_a_step_is_bound_by_what_it_does(gate):
    cost = {name: each["cost"] for name, each in gate.measured("before.json").items()}
    assert cost["overlap"]["step_time"] == pytest.approx(MATMUL, 0.15)
    assert cost["launches"]["step_time.host"] == cost["launches"]["step_time"]
    assert cost["graph"]["device_time"] == pytest.approx(cost["launches"]["device_time"], 0.01)
    assert (
        cost["graph"]["step_time"]
        == cost["graph"]["device_time"]
        < cost["launches"]["step_time"] / 2
    )
    assert 1 < cost["compiled"]["kernel_time.triton_poi"] / (4 * 8192**2 / 3350e9) < 1.3
    assert cost["custom"]["kernel_time.add"] == cost["custom"]["device_time"] > 0
    assert cost["recurrent"]["kernel_time.rnn_steps"] == pytest.approx(2 * 2 * 4096 * 2e-6, 0.01)
    assert (
        "exposed_time.float32" not in cost["recurrent"]
        and "exposed_time.layout" not in cost["complex"]
    )
    assert cost["complex"]["kernel_time.matmul_float32"] == pytest.approx(8 * 4096**3 / 50e12, 0.1)
    assert cost["stall"]["exposed_time.python"] == pytest.approx(5000 * 0.2e-6, 0.02)


def test_a_profile_leads_with_the_step_and_ranks_by_the_time_saved(gate):
    lines = gate.torchgate("profile", "after.json", "-k", "precision", expect=0).out.splitlines()
    assert re.fullmatch(r"precision .*: an estimated [\d.]+ ms a step, bound by compute", lines[0])
    assert "utilisation 5%" in lines[5] and "of 78.6 GiB" in lines[6]
    found = json.loads(gate.torchgate("profile", "after.json", "--format", "json").out)["findings"]
    assert [each["workload"] for each in found] == ["vocabulary", "precision", "layout"]
    assert "x @ head.T" in sources(found[0])


def test_the_trace_has_every_kernel_and_the_page_draws_before_and_after(gate):
    trace = gate.torchgate("profile", "--format", "trace", "-k", "launches", expect=0).out
    events = json.loads(trace)["traceEvents"]
    [stream] = [each["tid"] for each in events if each["args"].get("name") == "stream 0"]
    kernels = [each for each in events if each["ph"] == "X" and each["tid"] == stream]
    assert [each["name"] for each in kernels] == ["add_"] * 200
    assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in pairwise(kernels))
    assert kernels[0]["args"]["line"].startswith("workloads/suite.py:")
    page = gate.torchgate("check", "after.json", "--format", "html", expect=1).out
    drawn = re.findall(r'alt="estimated timeline[^"]*" src="[^,]*,([^"]*)"', page)
    pictures = [base64.b64decode(each).decode() for each in drawn]
    assert len(pictures) == len(CASES)
    assert all(word in each for each in pictures for word in ("before: ", "after: ", ">memory<"))


def test_an_op_with_thousands_of_launches_fails_and_has_a_short_timeline(project):
    setup = """
        embed = torch.nn.Conv3d(3, 1152, (2, 16, 16), (2, 16, 16), device=device).bfloat16()
        x = torch.ones(64, 3, 2, 16, 16, dtype=torch.bfloat16, device=device)
        => with torch.no_grad(): """
    linear = "F.linear(x.flatten(1), embed.weight.flatten(1), embed.bias)"
    workloads(project, {"embed": setup + linear}, options="virtual='h100', warmup=1, steps=1")
    project.torchgate("update", expect=0)
    project.edit("workloads/suite.py", linear, "embed(x)")
    finding = project.check(expect=1).findings("embed", "regression")[0]
    assert finding["seconds"] > 64 * 1152 * 3e-6 and sources(finding)[0].endswith("embed(x)")
    trace = project.torchgate("profile", "--format", "trace", expect=0).out
    assert trace.count("convolution_fallback") < 20 and "cuDNN did not" in finding["advice"]
