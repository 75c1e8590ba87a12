"""Rank 0 of several virtual GPUs, on torch's own NCCL backend."""

import pytest
from harness import CUDA_TORCH, XLA_PYTHON, Project
from small_workloads import workloads

MIB = 1 << 20
COMMON = """
from torch.distributed.device_mesh import init_device_mesh
with torch.device(device):
    model = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024, bias=False) for _ in range(2)))
    x = torch.randn(64, 1024)
def train(model):
    model(x).sum().backward()
    model.zero_grad()
"""
BODIES = {
    "ddp": "ddp = torch.nn.parallel.DistributedDataParallel(model, [0]) => train(ddp)",
    "fsdp2": """
        from torch.distributed.fsdp import fully_shard
        for part in (*model, model): fully_shard(part)
        => train(model)
        """,
    "tensor parallel": """
        from torch.distributed.tensor import parallel
        mesh = init_device_mesh("cuda", (4, 4), mesh_dim_names=("data", "tensor"))
        parallel.parallelize_module(model, mesh["tensor"], {"0": parallel.ColwiseParallel(), "1": parallel.RowwiseParallel()})
        => train(model)
        """,
    "values": """
        import os
        dist.init_process_group("nccl", device_id=torch.device("cuda:0"))
        assert dist.get_backend() == "nccl" and (os.environ["WORLD_SIZE"], torch.cuda.device_count()) == ("16", 8)
        on_host, pair = dist.new_group(backend="gloo"), dist.new_group([0, 1])
        dist.new_group([2, 3])
        =>
        one, names, parts = torch.ones(2, device=device), [None] * 16, torch.empty(4, device=device)
        dist.all_gather_into_tensor(parts, one, pair)
        dist.all_reduce(one, async_op=True).wait()
        dist.all_gather_object(names, "name")
        dist.all_reduce(torch.ones(1), group=on_host, async_op=True).wait()
        dist.all_to_all_single(torch.empty_like(x), x)
        dist.barrier()
        assert one.tolist() == [16, 16] and parts.tolist() == [1] * 4 and names == ["name"] * 16
        """,
    **{
        axis: f"""
        group = init_device_mesh("cuda", (2, 8), mesh_dim_names=("outer", "inner"))["outer"].get_group()
        group = group if {axis == "across hosts"} else dist.new_group([0, 1])
        big = torch.ones(1 << 28, device=device)
        => dist.all_reduce(big, group=group)
        """
        for axis in ("across hosts", "in a host")
    },
    "lone send": "big = torch.ones(1 << 28, device=device) => dist.send(big, 1)",
    "pipeline": """
        =>
        got = torch.empty_like(x)
        for work in dist.batch_isend_irecv([dist.P2POp(dist.isend, x, 1), dist.P2POp(dist.irecv, got, 1)]): work.wait()
        """,
}
SCRIPT = """
import os, torch
torch.distributed.init_process_group("nccl")
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1024, 1024, bias=False).cuda())
optimizer = torch.optim.SGD(model.parameters())
for _ in range(100):
    model(torch.randn(8, 1024, device="cuda")).sum().backward()
    optimizer.step()
torch.distributed.destroy_process_group()
"""


@pytest.fixture(scope="module", params=[XLA_PYTHON, CUDA_TORCH], ids=["oldest", "newest"])
def results(request, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("ranks") / "project")
    workloads(project, BODIES, COMMON, "virtual='a100', ranks=16, timeout=120")
    project.write("train.py", SCRIPT)
    project.write(
        "workloads/train_script.py",
        "import torchgate\ntorchgate.script('train.py', virtual='a100', ranks=16)",
    )
    project.torchgate(
        "run", "-o", "snapshot.json", "--python", request.param, expect=0, offline=True
    )
    found = project.measured()
    assert not any(each["unavailable"] for each in found.values())
    return found


def calls(result):
    return {
        (each["call"], each["ranks"], each["bytes"]): each["calls"]
        for each in result["collectives"]
    }


@pytest.mark.parametrize(("name", "size"), [("ddp", 8 * MIB), ("train", 4 * MIB)])
def test_ddp_reduces_every_gradient_on_a_stream_of_its_own(results, name, size):
    reduced = [each for each in results[name]["collectives"] if each["call"] == "ncclAllReduce"]
    assert sum(each["bytes"] * each["calls"] for each in reduced) == size
    assert {(each["ranks"], bool(each["stream"])) for each in reduced} == {(16, True)}
    assert results[name]["cost"]["collective_bytes.all-reduce"] == size
    assert not any(results[name]["steady"]["counts"]["host_syncs"])


def test_fsdp2_gathers_and_scatters_on_two_streams(results):
    expected = {("ncclAllGather", 16, 4 * MIB): 4, ("ncclReduceScatter", 16, 4 * MIB): 2}
    assert calls(results["fsdp2"]) == expected
    assert len({each["stream"] for each in results["fsdp2"]["collectives"]} - {0}) == 2
    assert not any(results["fsdp2"]["steady"]["counts"]["host_syncs"])


def test_tensor_parallelism_reduces_within_its_own_group(results):
    assert calls(results["tensor parallel"]) == {("ncclAllReduce", 4, 64 * 1024 * 4): 1}


def test_other_ranks_seem_to_hold_what_this_one_does(results):
    assert calls(results["values"])["ncclAllGather", 2, 16] == 1
    assert results["values"]["notes"] == []


def test_calls_in_one_group_share_a_kernel(results):
    assert results["pipeline"]["cost"]["kernels"] == 1
    assert {call for call, _, _ in calls(results["pipeline"])} == {"ncclSend", "ncclRecv"}


def test_a_group_is_placed_by_its_ranks_and_a_send_stays_under_the_links_rate(results):
    seconds = {name: each["cost"]["device_time"] for name, each in results.items()}
    assert 6 < seconds["across hosts"] / seconds["in a host"] < 12
    assert 1 < seconds["lone send"] / (1024 * MIB / 300e9) < 2
