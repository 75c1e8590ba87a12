"""Workloads gated on the virtual TPU, on real libtpu, under both front ends."""

import pytest
from harness import CURRENT_TORCH, TORCHTPU_PYTHON, XLA_PYTHON, Project, sources

MIB = 2**20
SUITE = """
import itertools, os
from settings import BAD, DEVICE

on_tpu = workload(device=DEVICE, compile_for="v5litepod-1", steps=2)
BACKEND = "openxla" if DEVICE == "xla" else "tpu"

def ones(*shape, dtype=torch.bfloat16):
    return torch.ones(*shape, dtype=dtype, device=DEVICE)

@on_tpu
def harmless():
    layer, x = torch.nn.Linear(256, 256).to(DEVICE), ones(128, 256, dtype=torch.float32)
    def step():
        layer.zero_grad()
        y = layer(x.view(128, -1) if BAD else x)
        y.square().sum().backward()
    return step

@on_tpu
def reads():
    x = ones(128, 128)
    def step():
        y = x.sum()
        if BAD and y.item():
            raise AssertionError("every value is 0")
        return y
    return step

@on_tpu
def reshapes():
    x, lengths = ones(64, 128), itertools.count(8)
    def step():
        return x[: next(lengths) if BAD else 8].tanh()
    return step

@on_tpu
def uploads():
    x, table = ones(128, 128), torch.ones(128, 128, dtype=torch.bfloat16)
    def step():
        return x + (table.to(DEVICE) if BAD else x)
    return step

@on_tpu
def wide_integers():
    ids = ones(2048, 1024, dtype=torch.int64 if BAD else torch.int32)
    def step():
        return ids * ids
    return step

@on_tpu
def compiled():
    w, x = ones(1024, 1024).requires_grad_(), ones(4096 if BAD else 1024, 1024)
    @torch.compile(backend=BACKEND)
    def loss(x):
        hidden = x @ w
        return hidden.tanh().sum()
    return lambda: torch.autograd.grad(loss(x), w)

@on_tpu
def crowded():
    # No program is too large by itself: the table that lies beside it fills the chip.
    kept = [ones(1024, 1024, 1024) for _ in range(7)]
    x = ones(900 if BAD else 100, 1024, 512)
    if DEVICE == "xla":
        __import__("torch_xla").sync()
    def step():
        return x.tanh(), kept
    return step
"""
XLA_ONLY = """
import torch_xla.distributed.spmd as xs
import torch_xla.runtime as xr
from settings import BAD

assert xr.device_type() == "TPU"

@workload(compile_for="v6e-4", steps=2)
def sharded(device):
    xr.use_spmd()
    mesh = xs.Mesh(list(range(4)), (4,), ("chips",))
    w, x = (torch.ones(2048, 2048, device=device) for _ in range(2))
    xs.mark_sharding(x, mesh, ("chips", None))
    xs.mark_sharding(w, mesh, (None, None) if BAD else ("chips", None))
    return lambda: x @ w

@workload(compile_for="v5e-1", steps=2)
def outgrown(device):
    def step():
        pieces = 1
        total = 0
        for piece in x.chunk(pieces):
            scores = piece @ x.t()
            total = total + (scores.softmax(0) @ x).sum() + scores.softmax(1).amax(0).sum()
        return total
    x = torch.ones(2**16 + 2**13 if BAD else 1024, 128, device=device)
    return step

@workload(compile_for="v5e-1", steps=2)
def kernel(device):
    from torch_xla.experimental.custom_kernel import flash_attention
    q = torch.ones(1, 2, 1024 if BAD else 512, 128, device=device)
    return lambda: flash_attention(q, q, q)
"""


def gate(folder, device, python):
    project = Project(folder / "project")
    project.workloads(SUITE)
    if device == "xla":
        project.workloads(XLA_ONLY, "xla_only")
    options = ("--python", python, "--cache", folder / "cache")
    project.write("settings.py", f"BAD, DEVICE = 0, {device!r}")
    project.torchgate("update", *options, expect=0, offline=True)
    project.write("settings.py", f"BAD, DEVICE = 1, {device!r}")
    project.torchgate("run", *options, expect=0, offline=True)
    return project, project.check("snapshot.json", expect=1), options


@pytest.fixture(scope="module")
def xla(tmp_path_factory):
    return gate(tmp_path_factory.mktemp("xla"), "xla", XLA_PYTHON)


@pytest.fixture(scope="module")
def tpu(tmp_path_factory):
    return gate(tmp_path_factory.mktemp("tpu"), "tpu", TORCHTPU_PYTHON)


@pytest.fixture(params=["xla", "tpu"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize(
    ("name", "rule", "source"),
    [
        ("reads", "host-sync", "y.item()"),
        ("reshapes", "recompile", "next(lengths)"),
        ("uploads", "upload", "table.to(DEVICE)"),
        ("compiled", "flops", "hidden = x @ w"),
        ("crowded", "does-not-fit", "x.tanh()"),
    ],
)
def test_each_fault_has_its_rule_and_line(either, name, rule, source):
    finding = either[1].findings(name, "regression")[0]
    assert finding["rule"] == rule and any(source in line for line in sources(finding)[:3])


def test_a_refactor_is_quiet_and_nothing_is_timed(either):
    assert either[1].findings("harmless") == []
    measured = either[0].measured()["harmless"]
    assert measured["target"].endswith("-virtual.v5e-1") and measured["timing"] is None
    assert measured["cost"]["flops"] == 2 * (2 * 128 * 256 * 256)


def test_only_the_compiler_sees_what_wide_integers_cost(either):
    (finding,) = either[1].findings("wide_integers", "regression")
    moved = {each["metric"]: each for each in (finding, *finding["effects"])}
    assert moved["device_time"]["current"] > 3 * moved["device_time"]["baseline"]


def test_a_value_that_is_read_is_pointed_out(either):
    (note,) = [each for each in either[1].findings() if each["rule"] == "value-read"]
    assert (note["workload"], sources(note)) == ("reads", ["if BAD and y.item():"])


def test_compiled_code_has_its_time_and_memory_by_line(either):
    sites = {
        each["at"]["source"]: each["figures"] for each in either[0].measured()["compiled"]["sites"]
    }
    assert sites["hidden = x @ w"]["device_us"] > 0
    assert any(sites[line].get("device_memory") for line in sites if "hidden" in line)


def test_a_warm_cache_compiles_nothing_and_changes_no_figure(either):
    project, _, options = either
    programs = options[-1] / "programs"
    before = {path: path.stat().st_ino for path in programs.iterdir()}
    project.torchgate(
        "run",
        *options,
        "-k",
        "reshapes",
        "-k",
        "compiled",
        "-o",
        "warm.json",
        expect=0,
        offline=True,
    )
    assert {path: path.stat().st_ino for path in programs.iterdir()} == before
    cold = project.measured()
    for name, warm in project.measured("warm.json").items():
        assert warm["cost"] == cold[name]["cost"] and warm["sites"] == cold[name]["sites"]
        assert warm["steady"]["counts"] == cold[name]["steady"]["counts"]


def test_fewer_collectives_do_not_hide_a_replicated_weight(xla):
    (finding,) = xla[1].findings("sharded", "regression")
    assert finding["metric"] == "device_memory" and "mark_sharding(w" in " ".join(
        sources(finding)[:3]
    )
    stored = xla[0].baseline("xla-virtual.v6e-4", "sharded")
    assert stored["recorded_with"]["devices"] == 4 and stored["cost"]["collective_bytes"] >= 8 * MIB
    assert "collectives" in {each["metric"] for each in finding["effects"]}


def test_a_program_that_the_compiler_refuses_is_a_regression_with_its_largest_array(xla):
    finding = xla[1].findings("outgrown", "regression")[0]
    assert finding["rule"] == "does-not-fit" and "[73728,73728]" in finding["details"][0]
    assert "scores" in sources(finding)[0] and "pieces = 1" in sources(finding)


def test_a_pallas_kernel_has_a_cost(xla):
    finding = xla[1].findings("kernel", "regression")[0]
    assert "device_time" in {each["metric"] for each in (finding, *finding["effects"])}


def test_a_crash_in_libtpu_is_that_workloads_error(project, xla):
    project.workloads("""
        @workload(device="xla", env={"LIBTPU_INIT_ARGS": "--no_such_flag=1"})
        def crashes(device):
            return lambda: torch.ones(1, device=device) + 1

        @workload(device="xla", steps=1)
        def fine(device):
            return lambda: torch.ones(1, device=device) + 1
    """)
    done = project.torchgate("update", *xla[2], "--compile-for", "v4-8", expect=3, offline=True)
    assert "created baselines/xla-virtual.v4-8/fine.yaml" in done.out
    assert "no_such_flag" in next(
        line for line in done.out.splitlines() if "left out: crashes" in line
    )


def test_what_is_missing_is_named_with_its_fix(project, tmp_path):
    project.workloads("@workload(device='tpu', compile_for='v6e-1')\ndef a(device):\n    pass")
    done = project.torchgate("run", "--python", CURRENT_TORCH, expect=3, offline=True)
    assert "pip install torch-tpu" in done.err
    options = ("--python", TORCHTPU_PYTHON, "--cache", tmp_path / "cache")
    done = project.torchgate("run", *options, env={"CXX": "absent++"}, expect=3, offline=True)
    assert "needs a C++ compiler" in done.err and "apt-get install g++" in done.err
