"""Llama 3 8B's training step on a v6e-16: FSDP, AdamW, and one 8,192-token sequence a chip."""

from _llama import Llama, Plan, make_mesh, make_tokens
from _optimizers import AdamW

from torchgate import workload

# Turn either off to see the gate fail.
SHARD_WEIGHTS = True
REMATERIALISE = True


@workload(virtual="v6e-16")
def llama_fsdp(device, layers=32):
    mesh = make_mesh()
    plan = Plan(mesh, layers, shard_weights=SHARD_WEIGHTS, rematerialise=REMATERIALISE)
    model = Llama(device, plan)
    optimizer = AdamW(model.parameters(), mesh)
    tokens = make_tokens(device, mesh, batch=mesh.size(), length=8192)

    def step():
        loss = model(tokens)
        loss.backward()
        optimizer.step()
        return loss

    return step
