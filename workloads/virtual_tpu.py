"""A sharded training step, on four virtual v6e chips."""

import torch
import torch_xla.distributed.spmd as xs
import torch_xla.runtime as xr

from torchgate import workload


@workload(virtual="v6e-4")
def sharded_mlp(device):
    xr.use_spmd()
    mesh = xs.Mesh(list(range(4)), (4,), ("fsdp",))

    def sharded(*shape):
        tensor = torch.full(shape, 0.01, dtype=torch.bfloat16, device=device)
        xs.mark_sharding(tensor, mesh, ("fsdp", None))
        return tensor

    weights = [sharded(1024, 4096).requires_grad_(), sharded(4096, 1024).requires_grad_()]
    tokens = sharded(8192, 1024)
    optimizer = torch.optim.SGD(weights, lr=0.01)

    def step():
        hidden = (tokens @ weights[0]).relu()
        loss = (hidden @ weights[1]).float().square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return step
