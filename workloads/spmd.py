"""A data-parallel step under SPMD, on four virtual devices where the platform is CPU."""

import torch
import torch_xla.distributed.spmd as xs
import torch_xla.runtime as xr

from torchgate import workload


@workload(device="xla", env={"CPU_NUM_DEVICES": 4})
def spmd_step(device):
    xr.use_spmd()
    count = xr.global_runtime_device_count()
    mesh = xs.Mesh(list(range(count)), (count,), ("data",))
    model = torch.nn.Linear(32, 8).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    inputs = torch.randn(4 * count, 32).to(device)
    xs.mark_sharding(inputs, mesh, ("data", None))

    def step():
        optimizer.zero_grad()
        loss = model(inputs).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    return step
