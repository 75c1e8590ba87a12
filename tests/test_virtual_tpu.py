"""torch_xla on a virtual TPU. Every run is in a network namespace."""

import pytest
from harness import CURRENT_TORCH, Project, sources
from small_workloads import workloads

from torchgate.estimate import host

MIB = 1 << 20
STEPS = 2
COMMON = """
import torch_xla, torch_xla.core.xla_model as xm, torch_xla.distributed.spmd as xs, torch_xla.runtime as xr
def ones(*shape, dtype=torch.bfloat16):
    return torch.ones(shape, dtype=dtype, device=device)
"""
SPMD = """
xr.use_spmd(); count = xr.global_runtime_device_count()
mesh = xs.Mesh(list(range(count)), (count,), ("data",))
def sharded(*shape, axis=0):
    xs.mark_sharding(made := ones(*shape), mesh, tuple("data" if n == axis else None for n in range(len(shape))))
    return made
"""
ONE_CHIP = {
    "matmul": "a, b = ones(8192, 8192), ones(8192, 8192) => return a @ b",
    "padding": "a = ones(1025, 129, dtype=torch.float32) => return a + 1",
    "huge": "a = ones(1 << 17, 1 << 17) => return a.sum()",
    "temporaries": "a = ones(1 << 17, 128) => return (a @ a.T).float().softmax(0).sum(1)",
    "precision": """
        import torch_xla.backends
        torch_xla.backends.set_mat_mul_precision("highest")
        a = ones(4096, 4096, dtype=torch.float32)
        => return a @ a
        """,
    "autocast": """
        a = ones(512, 512, dtype=torch.float32)
        => with torch.autocast("xla"): return a @ a
        """,
    "openxla": "a, f = ones(2048, 2048), torch.compile(lambda x: (x @ x).tanh(), backend='openxla') => return f(a)",
    "compile": "a, f = ones(2048, 2048), torch_xla.compile(lambda x: (x @ x).tanh()) => return f(a)",
    "scan": """
        from torch_xla.experimental.scan import scan
        a, layers = ones(2048, 2048), ones(12, 2048, 2048)
        def layer(x, weight): return (x @ weight).tanh(), x.sum()
        => return scan(layer, a, layers)
        """,
    "pallas": """
        from torch_xla.experimental.custom_kernel import flash_attention
        q = ones(2, 8, 4096, 128)
        => return flash_attention(q, q, q)
        """,
    "unknown kernel": """
        from torch_xla.experimental.stablehlo_custom_call import stablehlo_custom_call
        a = ones(512, 512, dtype=torch.float32)
        => return stablehlo_custom_call([a], "mystery", [a.shape], [a.dtype])
        """,
    "offload": """
        from torch_xla.experimental.scan import _scan_impl_pytree as scan
        from torch_xla.experimental.stablehlo_custom_call import place_to_device, place_to_host
        a, layers = ones(2048, 2048), ones(12, 2048, 2048)
        =>
        x, kept = scan(lambda x, w: (x @ w, place_to_host(x)), a, layers)
        return scan(lambda x, h: (x @ place_to_device(h), x.sum()), x, kept)[0]
        """,
    "values": """
        a = ones(64, 64)
        =>
        loss = (a @ a).mean()
        assert loss.isfinite() and not loss.isnan() and 0 < loss.item() < 1
        assert torch.tensor([3, 4]).to(device).tolist() == [3, 4]
        """,
    "recompile": "a, n = ones(64, 64), itertools.count(1) => return a[: next(n)].sum()",
    "fallback": "a = ones(64, 64) => return a.median()",
}
FOUR_CHIPS = {
    "gather": "x, w = sharded(4096, 1024), sharded(1024, 1024) =>\nxs.mark_sharding(y := x @ w, mesh, ('data', None)); return y",
    "scatter": "x = sharded(4096, 1024) =>\nxs.mark_sharding(y := x.T @ x, mesh, ('data', None)); return y",
    "sharded offload": """
        from torch_xla.experimental.stablehlo_custom_call import place_to_device, place_to_host
        x = sharded(4096, 1024)
        => return place_to_device(place_to_host(x + 1)) * 2
        """,
    "batch norm": "x, m = sharded(64, 8, 32, 32), torch.nn.BatchNorm2d(8).to(device, torch.bfloat16) => return m(x)",
}


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    found = {}
    for chip, bodies, common in (("v5e-1", ONE_CHIP, COMMON), ("v6e-4", FOUR_CHIPS, COMMON + SPMD)):
        project = Project(tmp_path_factory.mktemp("tpu"))
        workloads(project, bodies, common, f"virtual={chip!r}, steps={STEPS}")
        project.torchgate("run", "-o", "snapshot.json", expect=0, offline=True)
        found |= project.measured()
        report = project.check("snapshot.json", expect=1).report
        for name in bodies:
            found[name]["findings"] = [f for f in report["findings"] if f["workload"] == name]
    assert {name: each["unavailable"] for name, each in found.items() if each["unavailable"]} == {}
    return found


def test_a_large_matmul_takes_the_data_sheets_time_and_its_three_arrays(measured):
    result = measured["matmul"]
    assert result["target"] == "xla-virtual.v5e-1"
    assert result["environment"]["device"] == "TPU v5 lite"
    assert 1 <= result["cost"]["device_time"] / (2 * 8192**3 / 197e12) < 1.15
    assert result["cost"]["step_time"] == result["cost"]["device_time"]
    assert result["cost"]["device_memory"] == 3 * 128 * MIB
    [site] = [each for each in result["sites"] if "a @ b" in each["at"]["source"]]
    assert site["figures"]["device_time"] == result["cost"]["device_time"]


def test_arrays_are_padded_to_tiles_in_the_order_that_wastes_least(measured):
    assert measured["padding"]["cost"]["device_memory"] == pytest.approx(
        2 * 136 * 1152 * 4, abs=1024
    )


def test_only_what_is_certain_does_not_fit(measured):
    for name, status in (("huge", "regression"), ("temporaries", "note")):
        [finding] = [each for each in measured[name]["findings"] if each["rule"] == "does-not-fit"]
        assert finding["status"] == status and "15.7 GiB" in finding["message"]


def test_each_way_of_running_a_graph_is_costed(measured):
    one = 2 * 2048**3 / 197e12
    for name, matmuls in (("openxla", 1), ("compile", 1), ("scan", 12)):
        assert 1 <= measured[name]["cost"]["device_time.compute"] / (matmuls * one) < 1.2, name
        assert "device_time.unmodelled" not in measured[name]["cost"]
    assert 1 <= measured["precision"]["cost"]["exposed_time.float32"] / (5 * 8 * one) < 1.1
    assert measured["autocast"]["cost"]["flops.bf16"] == 2 * 512**3


def test_a_pallas_kernel_costs_its_matmuls_and_an_unknown_one_is_never_free(measured):
    matmuls = 4 * 2 * 8 * 4096**2 * 128 / 197e12
    assert 1 <= measured["pallas"]["cost"]["device_time"] / matmuls < 2
    unknown = measured["unknown kernel"]
    assert unknown["cost"]["device_time.unmodelled"] >= 2 * MIB / 819e9
    assert any(name.startswith("unpriced.mystery.") for name in unknown["cost"])


def test_offloaded_arrays_take_the_bus_and_none_of_the_chips_memory(measured):
    cost = measured["offload"]["cost"]
    assert cost["step_time"] == pytest.approx(24 * 8 * MIB / host.BANDWIDTH, rel=0.1)
    assert cost["device_memory"] < (13 + 6) * 8 * MIB and not cost["unpriced"]
    sharded = measured["sharded offload"]["cost"]
    assert sharded["kernel_time.offload"] == pytest.approx(2 * 2 * MIB / host.BANDWIDTH, rel=0.05)


def test_a_group_across_slices_pays_for_the_network(project):
    body = """
        xr.use_spmd(); mesh = xs.HybridMesh(ici_mesh_shape=(1, 4), dcn_mesh_shape=(2, 1), axis_names=("outer", "inner"))
        xs.mark_sharding(x := ones(8192, 8192), mesh, ({!r}, None))
        => xs.mark_sharding(y := x + 1, mesh, (None, None)); return y
        """
    project.write("torchgate.yml", "chips: {v6e-two: {like: v6e-4, slices: 2}}")
    bodies = {axis: body.format(axis) for axis in ("inner", "outer")}
    workloads(project, bodies, COMMON, "virtual='v6e-two', steps=1")
    project.torchgate("run", "-o", "snapshot.json", expect=0, offline=True)
    seconds = {k: each["cost"]["step_time.network"] for k, each in project.measured().items()}
    assert seconds["outer"] == pytest.approx(64 * MIB / 12.5e9, rel=0.05)
    assert seconds["inner"] == pytest.approx(48 * MIB / 100e9, rel=0.3)


def test_one_process_can_train_on_a_whole_pod(project):
    body = "x, w = sharded(4096, 1024), sharded(1024, 1024).requires_grad_() => (x @ w).sum().backward()"
    workloads(project, {"pod": body}, COMMON + SPMD, "virtual='v6e-256', steps=1")
    project.torchgate("run", "-o", "snapshot.json", expect=0, offline=True)
    assert project.measured()["pod"]["cost"]["collectives"] > 0


def test_a_read_gets_an_ordinary_value_and_a_note_with_its_line(measured):
    [note] = [each for each in measured["values"]["findings"] if each["rule"] == "value-read"]
    assert "loss.item()" in sources(note)[0]
    assert measured["values"]["cost"]["exposed_time.syncs"] > 0


def test_compiles_and_fallbacks_are_torch_xlas_own(measured):
    assert measured["recompile"]["steady"]["counts"]["compiles"] == [1] * STEPS
    assert measured["fallback"]["steady"]["fallback_ops"] == {"aten::median": [1] * STEPS}


def test_collectives_come_from_the_partitioned_program(measured):
    def kinds(name):
        return {
            k: n for k, n in measured[name]["cost"].items() if k.startswith("collective_bytes.")
        }

    assert measured["gather"]["environment"]["devices"] == 4
    assert kinds("gather") == {"collective_bytes.all-gather": 2 * MIB}
    assert kinds("scatter") == {"collective_bytes.reduce-scatter": 2 * MIB}
    assert list(kinds("batch norm")) == ["collective_bytes.all-reduce"]


def test_a_warm_or_a_damaged_cache_changes_no_figure(project, tmp_path):
    # Each einsum has attributes, which XLA writes in no fixed order.
    step = "a, n = ones(64, 64), itertools.count(1) => return [torch.einsum('ij,jk', a[: next(n)], a) for _ in range(9)]"
    workloads(project, {"recompile": step}, COMMON, "virtual='v4-8', steps=2")
    programs = tmp_path / "cache/torchgate/programs"

    def run():
        env = {"XDG_CACHE_HOME": str(tmp_path / "cache")}
        project.torchgate("run", "-o", "snapshot.json", env=env, expect=0, offline=True)
        result = project.measured()["recompile"]
        made = {each: each.stat().st_ino for each in programs.glob("*/module.txt")}
        return (result["steady"]["counts"], result["cost"], result["sites"]), made

    cold, entries = run()
    assert cold[0]["compiles"] == [1, 1] and len(entries) == 5
    kept, *damaged = entries
    for each in damaged:
        each.write_text("HloModule cut")
    again, rebuilt = run()
    assert again == cold and rebuilt[kept] == entries[kept]
    assert all("ENTRY" in each.read_text() for each in rebuilt)


LAUNCHED = """
import torch, torch.distributed as dist, torch_xla, torch_xla.core.xla_model as xm, torch_xla.runtime as xr
import torch_xla.distributed.parallel_loader as pl, torch_xla.distributed.xla_backend

def train(index):
    dist.init_process_group("xla", init_method="xla://")
    assert (index, xr.world_size(), xr.device_type()) == (0, 256, "TPU")
    assert xm.rendezvous("start", b"x") == [b"x"] * 256
    model = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(3))).to("xla")
    model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters())
    for batch in pl.MpDeviceLoader([torch.ones(4096, 1024)] * 100, torch_xla.device()):
        loss = model(batch).square().mean()
        # edit
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

if __name__ == "__main__":
    torch_xla.launch(train)
"""


def test_a_launched_script_is_one_replica_of_256_and_is_gated(project):
    project.write("train.py", LAUNCHED)
    project.torchgate("init", "--virtual", "v6e-256", "--warmup", "3", "train.py", expect=0)
    assert "xla-cpu-pjrt==" in (project.root / ".github/workflows/torchgate.yml").read_text()
    project.torchgate("update", expect=0, offline=True)
    cost = project.baseline("xla-virtual.v6e-256", "train")["cost"]
    assert cost["collective_bytes.all-reduce"] == pytest.approx(3 * 1025 * 1024 * 4, abs=64)
    project.edit("train.py", "# edit", "print(loss.item())")
    finding, *_ = project.check(expect=1, offline=True).findings("train", "regression")
    assert (finding["rule"], sources(finding)[0]) == ("host-sync", "print(loss.item())")
    assert finding["seconds"] > 0.01 * cost["step_time"]


def test_it_opens_no_socket_and_a_missing_plugin_names_the_fix(project):
    project.workloads(
        """
        import torch_xla
        @workload(virtual="v5p-8", steps=1)
        def add(device):
            import psutil
            import torch_xla.debug.profiler as xp
            server = xp.start_server(9012)
            assert torch_xla._internal.tpu.get_tpu_env()["ACCELERATOR_TYPE"] == "v5p-8"
            def step():
                assert psutil.Process().net_connections("inet") == []
                return torch.ones(8, device=device) + 1, server
            return step
        """
    )
    project.torchgate("update", expect=0, offline=True)
    [error] = project.check("--python", CURRENT_TORCH, expect=3, offline=True).findings(
        None, "error"
    )
    assert "virtual-tpu" in error["advice"] or "torch_xla" in error["message"]
