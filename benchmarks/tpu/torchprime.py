"""Three set-ups on a v6e-4 whose real step times AI-Hypercomputer/torchprime publishes.

Each trains in bfloat16 on 8 × 8,192 tokens, with Adafactor, clipped gradients and rematerialised
layers, and with no scan or offloading. Llama 3.1 differs from 3 only in its rotary frequencies,
which cost the same.

With libtpu 0.0.24, compiling `flash` takes more than 12 GiB and 20 minutes on two cores. `splash`
needs flax, which torch_xla imports through torchax.
"""

import torch
from _llama import Llama, Plan, make_mesh, make_tokens
from _optimizers import Adafactor
from torch_xla.experimental.custom_kernel import FlashAttention

from torchgate import workload

# Means from torchprime's e2e_testing/step_time_bounds.yaml in mid-2025.
PUBLISHED_SECONDS = {"flash": 2.735, "splash": 2.407, "flash_2d": 3.338}

# The flags of torchprime's image.
ENV = {
    "LIBTPU_INIT_ARGS": " ".join(
        [
            "--xla_tpu_scoped_vmem_limit_kib=98304",
            "--xla_enable_async_all_gather=true",
            "--xla_tpu_overlap_compute_collective_tc=true",
            "--xla_tpu_enable_async_collective_fusion=true",
            "--xla_tpu_enable_async_collective_fusion_fuse_all_gather=true",
            "--xla_tpu_enable_async_collective_fusion_multiple_steps=true",
        ]
    )
}
on_four_chips = workload(compile_for="v6e-4", warmup=1, steps=1, timeout=7200, env=ENV)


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
