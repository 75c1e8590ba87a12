"""The cost of dispatching one trivial op: factories and views, where no kernel hides it."""

import torch

from torchgate import workload

OPS = {
    "empty": lambda device, x: lambda: torch.empty((1,), device=device),
    "zeros": lambda device, x: lambda: torch.zeros((1,), device=device),
    "empty_like": lambda device, x: lambda: torch.empty_like(x),
    "view": lambda device, x: lambda: x.view(-1),
    "narrow": lambda device, x: lambda: x.narrow(0, 0, 1),
    "transpose": lambda device, x: lambda: x.transpose(0, 1),
}
XLA_CALLS = 100


@workload(params={"op": OPS})
def dispatch(device, op):
    if op == "empty":
        return lambda: torch.empty((1,))
    return OPS[op](device, torch.ones(2, 2))


@workload(device="xla", params={"op": OPS})
def dispatch_xla(device, op):
    call = OPS[op](device, torch.ones(2, 2).to(device))

    # Many calls outweigh the sync after each step. No result is kept, so no graph runs.
    def step():
        for _ in range(XLA_CALLS):
            call()

    return step
