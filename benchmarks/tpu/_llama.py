"""Llama 3 and Mixtral for SPMD training on torch_xla.

The weights are constants, since a step costs the same whatever they hold.
"""

from dataclasses import dataclass
from functools import partial

import torch
import torch_xla
import torch_xla.distributed.spmd as xs
import torch_xla.runtime as xr
from torch import nn
from torch.nn import functional
from torch_xla.distributed.spmd.xla_sharding import XLAPatchedLinear
from torch_xla.experimental.custom_kernel import flash_attention
from torch_xla.experimental.scan import _scan_impl_pytree
from torch_xla.experimental.splash_attention import SplashAttentionConfig, splash_attention
from torch_xla.experimental.stablehlo_custom_call import place_to_device, place_to_host
from torch_xla.utils.checkpoint import checkpoint

KEY_HEADS = 8
HEAD_WIDTH = 128
# Of a mixture: how many experts take a token, and their room beyond an even share.
CHOSEN, CAPACITY = 2, 1.25
ROPE_BASE = 500_000.0

BATCH = ("data", "fsdp")
BY_HEAD = (BATCH, "tensor", None, None)


@dataclass(frozen=True)
class Plan:
    """The model's sizes, by default those of Llama 3 8B, and how it is laid over the chips."""

    mesh: xs.Mesh
    layers: int = 32
    shard_weights: bool = True
    rematerialise: bool = True
    splash: bool = False
    scan: bool = False
    offload: bool = False
    vocabulary: int = 128256
    width: int = 4096
    mlp_width: int = 14336
    experts: int = 0

    @property
    def tensor_parallel(self):
        return self.mesh.shape()["tensor"] > 1

    def weight(self, device, shape, fsdp, two_axes):
        """Make a weight, split as `fsdp`, or as `two_axes` under tensor parallelism."""
        weight = nn.Parameter(torch.full(shape, 0.01, dtype=torch.bfloat16, device=device))
        spec = two_axes if self.tensor_parallel else fsdp
        weight.spec = spec if self.shard_weights else (None,) * len(shape)
        xs.mark_sharding(weight, self.mesh, weight.spec)
        return weight

    def between_layers(self, x):
        width = "tensor" if self.tensor_parallel else None
        return xs.mark_sharding_with_gradients(x, self.mesh, (BATCH, None, width))

    def within_layer(self, x):
        return self.between_layers(x) if self.tensor_parallel else x


def make_mesh(tensor=1):
    """Turn SPMD on, and give FSDP every chip that tensor parallelism leaves."""
    xr.use_spmd()
    chips = xr.global_runtime_device_count()
    mesh = xs.Mesh(list(range(chips)), (1, chips // tensor, tensor), (*BATCH, "tensor"))
    xs.set_global_mesh(mesh)
    return mesh


def make_tokens(device, mesh, batch, length):
    tokens = torch.randint(1000, (batch, length)).to(device)
    xs.mark_sharding(tokens, mesh, (BATCH, None))
    return tokens


def linear(x, weight):
    # torch's own linear flattens batch and length into one axis, which loses their sharding.
    return XLAPatchedLinear.apply(x, weight, None)


def rms_norm(x, gain):
    wide = x.float()
    return gain * (wide * torch.rsqrt((wide * wide).mean(-1, keepdim=True) + 1e-5)).to(x.dtype)


def rotate(x, cos, sin):
    first, second = x.chunk(2, dim=-1)
    return x * cos + torch.cat((-second, first), dim=-1) * sin


def split_heads(x):
    return x.unflatten(-1, (-1, HEAD_WIDTH)).transpose(1, 2)


def attend(q, k, v, plan):
    q = q * HEAD_WIDTH**-0.5
    if plan.splash:
        config = SplashAttentionConfig(mesh=str(plan.mesh), qkv_partition_spec=BY_HEAD)
        return splash_attention(q, k, v, config.to_json())
    # The flash kernel wants a key and a value for every query head.
    k, v = (
        x[:, :, None].expand(-1, -1, q.shape[1] // KEY_HEADS, -1, -1).flatten(1, 2) for x in (k, v)
    )
    return flash_attention(q, k, v, causal=True, partition_spec=BY_HEAD, mesh=plan.mesh)


class Layer(nn.Module):
    def __init__(self, device, plan):
        super().__init__()
        self.plan = plan
        weight, width, wide = partial(plan.weight, device), plan.width, plan.mlp_width
        rows, columns = ("fsdp", None), (None, "fsdp")
        fan_out, fan_in = ("tensor", "fsdp"), ("fsdp", "tensor")
        self.attention_gain = weight((width,), ("fsdp",), ("fsdp",))
        self.query = weight((width, width), rows, fan_out)
        self.key = weight((KEY_HEADS * HEAD_WIDTH, width), columns, fan_out)
        self.value = weight((KEY_HEADS * HEAD_WIDTH, width), columns, fan_out)
        self.out = weight((width, width), rows, fan_in)
        self.mlp_gain = weight((width,), ("fsdp",), ("fsdp",))
        if plan.experts:
            self.router = weight((plan.experts, width), columns, columns)
            self.gate, self.up, self.down = (
                weight((plan.experts, *shape), (None, *spec), None)
                for shape, spec in (*[((width, wide), rows)] * 2, ((wide, width), columns))
            )
        else:
            self.gate = weight((wide, width), rows, fan_out)
            self.up = weight((wide, width), rows, fan_out)
            self.down = weight((width, wide), columns, fan_in)
        # Without it the compiler may put off every layer's weight gradients to the end.
        if not plan.scan:
            xs.apply_backward_optimization_barrier(self)

    def forward(self, x, cos, sin):
        if self.plan.rematerialise and not self.plan.scan:
            return checkpoint(self.compute, x, cos, sin, preserve_rng_state=False)
        return self.compute(x, cos, sin)

    def compute(self, x, cos, sin):
        place = self.plan.within_layer
        h = place(rms_norm(x, self.attention_gain))
        q = rotate(split_heads(place(linear(h, self.query))), cos, sin)
        k = rotate(split_heads(place(linear(h, self.key))), cos, sin)
        v = split_heads(place(linear(h, self.value)))
        mixed = attend(q, k, v, self.plan).transpose(1, 2).flatten(2)
        x = x + place(linear(mixed, self.out))
        h = place(rms_norm(x, self.mlp_gain))
        if self.plan.experts:
            return self.plan.between_layers(x + self.mixture(h))
        h = functional.silu(place(linear(h, self.gate))) * place(linear(h, self.up))
        return self.plan.between_layers(x + place(linear(h, self.down)))

    def mixture(self, h):
        """GShard's dispatch by one-hot matmuls. Tokens beyond an expert's capacity are dropped."""
        count, length = self.plan.experts, h.shape[1]
        room = int(length * CHOSEN / count * CAPACITY)
        scores = linear(h, self.router).softmax(-1)
        ranked = scores.topk(CHOSEN).indices[..., None]
        chosen = (ranked == torch.arange(count, device=h.device)).int().sum(2, dtype=torch.int32)
        places = chosen * chosen.cumsum(1, dtype=torch.int32)
        slots = torch.arange(1, room + 1, dtype=torch.int32, device=h.device)
        dispatch = (places[..., None] == slots).to(h.dtype)

        def product(equation, *operands):
            spec = [BATCH if axis == "b" else None for axis in equation.partition(">")[2]]
            result = torch.einsum(equation, *operands)
            return xs.mark_sharding_with_gradients(result, self.plan.mesh, tuple(spec))

        taken = product("bsm,bsec->ebcm", h, dispatch)
        gate, up = (product("ebcm,emh->ebch", taken, each) for each in (self.gate, self.up))
        done = product("ebch,ehm->ebcm", functional.silu(gate) * up, self.down)
        return product("ebcm,bsec->bsm", done, dispatch * scores[..., None])


class Scanned(torch.autograd.Function):
    """One loop over the layers in each direction. Only a layer's input is kept."""

    @staticmethod
    def forward(ctx, layer, cos, sin, x, *stacks):
        def run(x, weights):
            named = dict(zip(dict(layer.named_parameters()), weights, strict=True))
            return torch.func.functional_call(layer, named, (x, cos, sin))

        def body(x, weights):
            return run(x, weights), place_to_host(x) if layer.plan.offload else x.clone()

        result, inputs = _scan_impl_pytree(body, x, stacks)
        ctx.kept = run, layer.plan, inputs, stacks
        return result

    @staticmethod
    def backward(ctx, grad):
        run, plan, inputs, stacks = ctx.kept

        @torch.enable_grad()
        def body(grad, own):
            x = place_to_device(own[0]) if plan.offload else own[0]
            leaves = [each.detach().requires_grad_() for each in (x, *own[1:])]
            grads = torch.autograd.grad(run(leaves[0], leaves[1:]), leaves, grad)
            return grads[0], grads[1:]

        grad, grads = _scan_impl_pytree(body, grad, (inputs, *stacks), reverse=True)
        return None, None, None, grad, *grads


class Llama(nn.Module):
    def __init__(self, device, plan):
        super().__init__()
        self.plan = plan
        weight, width, words = partial(plan.weight, device), plan.width, plan.vocabulary
        self.embedding = weight((words, width), ("fsdp", None), ("fsdp", "tensor"))
        self.gain = weight((width,), ("fsdp",), ("fsdp",))
        self.head = weight((words, width), ("fsdp", None), ("tensor", "fsdp"))
        self.layers = nn.ModuleList()
        for _ in range(plan.layers):
            # A layer at a time, so that one small graph builds them all.
            torch_xla.sync()
            self.layers.append(Layer(device, plan))
        torch_xla.sync()

    def forward(self, tokens):
        """Return the loss of predicting each token from those before it."""
        x = functional.embedding(tokens, self.embedding)
        positions = torch.arange(tokens.shape[1], device=x.device).float()
        exponents = torch.arange(0, HEAD_WIDTH, 2, device=x.device).float() / HEAD_WIDTH
        angles = torch.outer(positions, ROPE_BASE**-exponents).repeat(1, 2)
        cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        if self.plan.scan:
            alike = zip(*(each.parameters() for each in self.layers), strict=True)
            x = Scanned.apply(self.layers[0], cos, sin, x, *map(torch.stack, alike))
        for layer in () if self.plan.scan else self.layers:
            x = layer(x, cos, sin)
        logits = linear(rms_norm(x, self.gain), self.head)
        if not self.plan.tensor_parallel:
            logits = self.plan.between_layers(logits)
        logits = logits.float()[:, :-1].flatten(0, 1)
        return functional.cross_entropy(logits, tokens[:, 1:].flatten())
