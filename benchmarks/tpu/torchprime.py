"""Three set-ups on a v6e-4 whose real step times AI-Hypercomputer/torchprime publishes.

Each trains in bfloat16 on 8 × 8,192 tokens, with Adafactor, clipped gradients and rematerialised
layers, and with no scan or offloading. Llama 3.1 differs from 3 only in its rotary frequencies,
which cost the same.
"""

import torch
from _llama import Llama, Plan, make_mesh, make_tokens
from _optimizers import Adafactor
from torch_xla.experimental.custom_kernel import FlashAttention

from torchgate import workload

on_four_chips = workload(virtual="v6e-4", warmup=2, steps=1, timeout=3600)


@on_four_chips
def flash(device, layers=32):
    return _train(device, Plan(make_mesh(), layers))


@on_four_chips
def splash(device, layers=32):
    return _train(device, Plan(make_mesh(), layers, splash=True))


@on_four_chips
def flash_2d(device, layers=32):
    return _train(device, Plan(make_mesh(tensor=2), layers))


def _train(device, plan):
    # torchprime's blocks take 2,048 queries. Its other sizes are torch_xla's defaults.
    queries = ("block_q", "block_q_major_dkv", "block_q_dkv", "block_q_dq")
    FlashAttention.DEFAULT_BLOCK_SIZES.update(dict.fromkeys(queries, 2048))
    model = Llama(device, plan)
    optimizer = Adafactor(model.parameters(), plan.mesh)
    tokens = make_tokens(device, plan.mesh, batch=8, length=8192)

    def step():
        loss = model(tokens)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss

    return step
