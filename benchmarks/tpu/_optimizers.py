"""Optimizers whose first step traces the same graph as every later one.

torch's own create their state in the first step, which costs a second compile of the whole model.
Here the state exists from the start, and the step count lives on the device.
"""

import torch
import torch_xla
import torch_xla.distributed.spmd as xs


def _zeros(weight, mesh, dtype, without=None):
    """Make state that is shaped and split as a weight is, apart from the axis `without`."""
    axes = [axis for axis in range(weight.dim()) if axis != without]
    state = torch.zeros([weight.shape[axis] for axis in axes], dtype=dtype, device=weight.device)
    xs.mark_sharding(state, mesh, tuple(weight.spec[axis] for axis in axes))
    torch_xla.sync()
    return state


def _factored(weight):
    return (weight.dim() - 1, weight.dim() - 2) if weight.dim() > 1 else (None,)


def _counter(device):
    count = torch.zeros((), device=device)
    torch_xla.sync()
    return count


class AdamW:
    """Loshchilov and Hutter, 2019, with float32 moments."""

    def __init__(self, weights, mesh, rate=3e-4, betas=(0.9, 0.95), decay=0.1):
        self.weights = list(weights)
        self.rate, self.betas, self.decay = rate, betas, decay
        self.count = _counter(self.weights[0].device)
        self.moments = [[_zeros(w, mesh, torch.float32) for _ in betas] for w in self.weights]

    @torch.no_grad()
    def step(self):
        self.count += 1
        first, second = self.betas
        mean_bias, square_bias = 1 - first**self.count, 1 - second**self.count
        for weight, (mean, square) in zip(self.weights, self.moments, strict=True):
            grad, weight.grad = weight.grad.float(), None
            mean.mul_(first).add_(grad * (1 - first))
            square.mul_(second).add_(grad * grad * (1 - second))
            update = mean / mean_bias / ((square / square_bias).sqrt() + 1e-8)
            weight.sub_((self.rate * (update + self.decay * weight)).to(weight.dtype))


class Adafactor:
    """Shazeer and Stern, 2018, with a fixed rate and no momentum."""

    def __init__(self, weights, mesh, rate=5e-5):
        self.weights = list(weights)
        self.rate = rate
        self.count = _counter(self.weights[0].device)
        self.squares = [
            [_zeros(w, mesh, torch.float32, axis) for axis in _factored(w)] for w in self.weights
        ]

    @torch.no_grad()
    def step(self):
        self.count += 1
        fresh = self.count**-0.8
        for weight, squares in zip(self.weights, self.squares, strict=True):
            grad, weight.grad = weight.grad.float(), None
            square = grad * grad + 1e-30
            if weight.dim() > 1:
                rows, columns = squares
                rows.add_(fresh * (square.mean(-1) - rows))
                columns.add_(fresh * (square.mean(-2) - columns))
                relative = rows / rows.mean(-1, keepdim=True)
                update = grad * relative.rsqrt()[..., None] * columns.rsqrt()[..., None, :]
            else:
                (whole,) = squares
                update = grad * whole.add_(fresh * (square - whole)).rsqrt()
            update = update / (update * update).mean().sqrt().clamp(min=1.0)
            weight.sub_((self.rate * update).to(weight.dtype))
