"""A Pallas flash-attention kernel is replaced by plain attention in training."""
import torch

VIRTUAL = "v5e-1"


def before(device):
    def new(*shape, dtype=torch.bfloat16):
        return torch.ones(*shape, dtype=dtype, device=device)

    from torch_xla.experimental.custom_kernel import flash_attention

    q, k, v = (new(1, 8, 4096, 128).requires_grad_() for _ in range(3))

    def step():
        out = flash_attention(q, k, v)
        return torch.autograd.grad(out.float().square().sum(), (q, k, v))

    return step


def after(device):
    def new(*shape, dtype=torch.bfloat16):
        return torch.ones(*shape, dtype=dtype, device=device)


    q, k, v = (new(1, 8, 4096, 128).requires_grad_() for _ in range(3))

    def step():
        out = (q @ k.transpose(-1, -2)).softmax(-1) @ v  # culprit
        return torch.autograd.grad(out.float().square().sum(), (q, k, v))

    return step
