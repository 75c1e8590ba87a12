"""torch_xla's own idioms: compiled steps, FSDPv2, and one replica of a launched job."""

import pytest

SHARDED = """
import numpy, torch_xla, torch_xla.runtime as xr, torch_xla.distributed.spmd as xs
from torch_xla.experimental.spmd_fully_sharded_data_parallel import SpmdFullyShardedDataParallel
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Linear(64, 64))
    def forward(self, x):
        return self.layers(x)
@workload(device="xla", timing=False, env={"CPU_NUM_DEVICES": "4", "XLA_USE_SPMD": "1"})
def sharded(device):
    mesh = xs.Mesh(numpy.arange(4), (4, 1), ("fsdp", "model"))
    model = SpmdFullyShardedDataParallel(Net().to(device), mesh=mesh)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    x = torch.ones(256, 64).to(device)
    xs.mark_sharding(x, mesh, ("fsdp", None))
    @torch_xla.compile
    def step():
        optimizer.zero_grad()
        model(x).sum().backward()
        optimizer.step()
    return step
"""
LAUNCHED = """
import torch, torch_xla, torch_xla.core.xla_model as xm, torch_xla.runtime as xr
def main(index):
    assert (index, xr.world_size()) == (0, WORLD)
    assert xm.mesh_reduce("sum", 1, sum) == WORLD
    model = torch.nn.Linear(8, 8).to("xla")
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    while True:
        loss = model(torch.ones(8, 8, device="xla")).sum()
        loss.backward()
        xm.optimizer_step(optimizer)
        torch_xla.sync()
torch_xla.launch(main)
"""
COLLECTIVES = """
import torch_xla.core.xla_model as xm, torch.distributed as dist
@workload(device="xla", ranks=4, timing=False, steps=2)
def each(device):
    dist.init_process_group("xla", init_method="xla://")
    x = torch.ones(8, 4).to(device)
    def step():
        made = [
            (xm.all_reduce("sum", x, groups=[[0, 1], [2, 3]]), (8, 4)),
            (xm.all_gather(x), (32, 4)),
            (xm.all_gather(x, 1, pin_layout=False), (8, 16)),
            (xm.all_gather([x, x + 1], pin_layout=False)[1], (32, 4)),
            (xm.reduce_scatter("sum", x, 1.0, 0, 4), (2, 4)),
            (xm.reduce_scatter("sum", [x, x + 1], 1.0, 0, 4, pin_layout=False)[1], (2, 4)),
            (xm.all_to_all(x, 0, 1, 4), (2, 16)),
            (xm.collective_permute(x, [[0, 1], [1, 0]]), (8, 4)),
        ]
        gathered, part = x.new_zeros(32, 4), x.new_zeros(2, 4)
        dist.all_gather_into_tensor(gathered, x + 2)
        dist.reduce_scatter_tensor(part, x + 2)
        assert all(tensor.shape == shape for tensor, shape in made)
        return made, gathered, part
    return step
"""


def test_a_compiled_step_has_the_compilers_figures(project):
    project.workloads(SHARDED)
    project.torchgate("update", expect=0)
    cost = project.baseline("xla-cpu", "sharded")["cost"]
    assert cost["collectives"] and cost["compiled_memory"] and cost["aliased_inputs"]
    project.edit("workloads/suite.py", '("fsdp", None)', '(None, "fsdp")')
    project.torchgate("run", "-o", "snapshot.json", expect=0)
    [found] = project.check("snapshot.json", expect=1).findings(None, "regression")
    assert found["metric"] == "compiled_memory"
    assert {"layers.0 (Linear)", "layers.1 (Linear)"} <= set(
        project.measured()["sharded"]["modules"]
    )


@pytest.mark.parametrize(("option", "world"), [("env={'CPU_NUM_DEVICES': '4'}", 4), ("ranks=8", 8)])
def test_a_launched_script_is_one_replica_of_its_world(project, option, world):
    project.write("train.py", LAUNCHED.replace("WORLD", str(world)))
    declared = f"torchgate.script('train.py', device='xla', timing=False, {option})"
    project.write("workloads/w.py", f"import torchgate\n{declared}")
    project.torchgate("update", expect=0)
    assert project.baseline("xla-cpu", "train")["cost"]["collectives"] == 1
    project.edit(
        "train.py", "loss.backward()", "loss.backward(); kept = xm.all_reduce('max', loss)"
    )
    [found] = project.check(expect=1).findings(None, "regression")
    assert (found["rule"], found["baseline"], found["current"]) == ("collectives", 1, 2)


def test_each_collective_is_counted_and_has_the_shape_of_the_whole_group(project):
    project.workloads(COLLECTIVES)
    project.torchgate("update", expect=0)
    assert project.baseline("xla-cpu", "each")["cost"]["collectives"] == 10
