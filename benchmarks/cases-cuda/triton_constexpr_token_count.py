"""The batch's token count becomes a constexpr, so Triton compiles the kernel again for each new count. Reported: hundreds of ms a compile; 2.2x in p99 time to first token for a sibling kernel."""
import itertools

import torch
import triton
import triton.language as tl

DEVICE = "cuda"
VIRTUAL = "h100"
SAYS = "compil|constexpr"


def before(device):
    @triton.jit
    def add_rows(x, skip, tokens, WIDTH: tl.constexpr):
        rows = tl.program_id(0) * 4 + tl.arange(0, 4)[:, None]
        at = rows * WIDTH + tl.arange(0, WIDTH)[None, :]
        tl.store(x + at, tl.load(x + at, rows < tokens) + tl.load(skip + at, rows < tokens), rows < tokens)
    with torch.device(device):
        layers = [torch.nn.Linear(4096, 4096, dtype=torch.bfloat16).requires_grad_(False) for _ in range(16)]
        prompt = torch.randn(8192, 4096, dtype=torch.bfloat16)
    requests = itertools.count()
    def step():
        tokens = 3001 + 2 * (next(requests) * 37 % 500)
        x = prompt[:tokens]
        for layer in layers:
            x, skip = layer(x), x
            add_rows[(triton.cdiv(tokens, 4),)](x, skip, tokens, WIDTH=4096)
        return x
    return step


def after(device):
    @triton.jit
    def add_rows(x, skip, tokens: tl.constexpr, WIDTH: tl.constexpr):  # culprit
        rows = tl.program_id(0) * 4 + tl.arange(0, 4)[:, None]
        at = rows * WIDTH + tl.arange(0, WIDTH)[None, :]
        tl.store(x + at, tl.load(x + at, rows < tokens) + tl.load(skip + at, rows < tokens), rows < tokens)
    with torch.device(device):
        layers = [torch.nn.Linear(4096, 4096, dtype=torch.bfloat16).requires_grad_(False) for _ in range(16)]
        prompt = torch.randn(8192, 4096, dtype=torch.bfloat16)
    requests = itertools.count()
    def step():
        tokens = 3001 + 2 * (next(requests) * 37 % 500)
        x = prompt[:tokens]
        for layer in layers:
            x, skip = layer(x), x
            add_rows[(triton.cdiv(tokens, 4),)](x, skip, tokens, WIDTH=4096)
        return x
    return step
