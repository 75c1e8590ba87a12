"""The set-ups whose real step times AI-Hypercomputer/torchprime publishes.

Each trains in bfloat16 on sequences of 8,192, with Adafactor, clipped gradients and rematerialised
layers. Llama 3.1 differs from 3 only in its rotary frequencies, which cost the same.
"""

import torch
from _llama import Llama, Plan, make_mesh, make_tokens
from _optimizers import Adafactor
from torch_xla.experimental.custom_kernel import FlashAttention

from torchgate import workload

on_four_chips = workload(virtual="v6e-4", warmup=2, steps=1, timeout=3600)
on_a_pod = workload(virtual="v6e-256", warmup=2, steps=1, timeout=3600)


@on_four_chips
def flash(device, layers=32):
    return _train(device, Plan(make_mesh(), layers))


@on_four_chips
def splash(device, layers=32):
    return _train(device, Plan(make_mesh(), layers, splash=True))


@on_four_chips
def flash_2d(device, layers=32):
    return _train(device, Plan(make_mesh(tensor=2), layers))


@on_four_chips
def offload(device, layers=32):
    return _train(device, Plan(make_mesh(), layers, scan=True, offload=True))


@on_four_chips
def mixtral(device, layers=16):
    return _train(device, Plan(make_mesh(), layers, vocabulary=32000, experts=8))


@workload(virtual="v6e-two-slices", warmup=2, steps=1, timeout=3600)
def two_slices(device, layers=32):
    return _train(device, Plan(make_mesh(), layers), batch=16)


@on_a_pod
def pod_8b(device, layers=32):
    return _train(device, Plan(make_mesh(), layers, splash=True, scan=True), batch=1024)


@on_a_pod
def pod_70b(device, layers=80):
    sizes = {"width": 8192, "mlp_width": 28672}
    plan = Plan(make_mesh(), layers, splash=True, scan=True, offload=True, **sizes)
    return _train(device, plan, batch=512)


def _train(device, plan, batch=8):
    # torchprime's blocks take 2,048 queries. Its other sizes are torch_xla's defaults.
    queries = ("block_q", "block_q_major_dkv", "block_q_dkv", "block_q_dq")
    FlashAttention.DEFAULT_BLOCK_SIZES.update(dict.fromkeys(queries, 2048))
    model = Llama(device, plan)
    optimizer = Adafactor(model.parameters(), plan.mesh)
    tokens = make_tokens(device, plan.mesh, batch, length=8192)

    def step():
        loss = model(tokens)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss

    return step
