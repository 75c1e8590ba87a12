"""FLOPs of the dispatched ops: matmuls, convolutions and the attention kernels made of them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

from torchgate.worker.lines.line_costs import Naming
from torchgate.worker.probes.common.dispatch import Dispatch
from torchgate.worker.probes.op import Op, dtype_name, tensors
from torchgate.worker.probes.probe import Measured, Probe


class Flops(Probe):
    """Revision 1 left out the ops of threads that the workload starts, and took a DTensor whole."""

    name = "flops"
    figures = {"flops": 2}
    needs = (Dispatch,)

    def start(self) -> None:
        self.totals: Counter[str] = Counter(flops=0)
        self.first_method: Counter[str] = Counter(flops=0)

    def after_op(self, op: Op) -> None:
        watch = self.watch
        if watch.step.steady and (flops := flops_of(op)) and op.touches(watch.device):
            part = f"flops.{dtype_name(op.inputs[0].dtype)}"
            for totals in (self.totals, *[self.first_method] * (not op.newly_seen)):
                totals["flops"] += flops
                totals[part] += flops
            watch.lines.add_per_step(op.stack, part, flops)
            watch.lines.name(op.stack, op.name, Naming.FLOPS, flops)

    def after_wrapper_op(self, op: Op) -> None:
        counted = self.watch.step.steady and not op.newly_seen and op.touches(self.watch.device)
        if counted and (flops := flops_of(op)):
            part = f"flops.{dtype_name(op.inputs[0].dtype)}"
            self.first_method.update({"flops": flops, part: flops})

    def finish(self, steps: int) -> Measured:
        return Measured(
            cost={name: total / steps for name, total in self.totals.items()},
            earlier={"1": {name: total / steps for name, total in self.first_method.items()}},
        )


class TracedFlops(Flops):
    """On a lazy device the graphs give the FLOPs. What they have beyond these was done twice."""

    figures = {"traced_flops": 1}

    def finish(self, steps: int) -> Measured:
        return Measured(cost={"traced_flops": self.totals["flops"] / steps})


def _product(left: int) -> Callable[[Op], int]:
    return lambda op: 2 * op.result.numel() * op.args[left].shape[-1]


def _attention(query: int, matmuls: int) -> Callable[[Op], int]:
    return lambda op: 2 * matmuls * op.args[query].numel() * op.args[query + 1].shape[-2]


def _fused_layer(op: Op) -> int:
    """nn.MultiheadAttention and nn.TransformerEncoderLayer, fused for inference."""
    source = op.args[0]
    if source.is_nested:
        return 0
    weights = [t for t in op.inputs if t.dim() == 2 and source.shape[-1] in t.shape and t.is_leaf]
    tokens = source.numel() // source.shape[-1]
    projections = 2 * tokens * sum(t.numel() for t in weights if t.is_floating_point())
    return int(projections + 4 * source.numel() * source.shape[-2])


def _einsum(op: Op) -> int:
    """XLA lowers a two-operand einsum whole, so no matmul is dispatched for it."""
    operands = tensors(op.args[1:])
    if len(operands) != 2 or not isinstance(op.args[0], str):
        return 0
    terms = op.args[0].replace(" ", "").partition("->")[0].split(",")
    sizes: dict[str, int] = {}
    for term, operand in zip(terms, operands, strict=True):
        hidden = operand.dim() - len(term.replace("...", ""))
        labels = term.replace("...", "".join(map(str, range(hidden)))[::-1])
        sizes.update(zip(labels, operand.shape, strict=True))
    return 2 * math.prod(sizes.values())


# What torch's own formulas leave out.
_FORMULAS: dict[str, Callable[[Op], Any]] = {
    "aten::linear": _product(0),
    "aten::matmul": _product(0),
    "aten::linear_backward": lambda op: (
        2 * op.args[1].numel() * op.args[0].shape[-1] * sum(op.args[3][:2])
    ),
    "aten::matmul_backward": lambda op: (
        2 * op.args[0].numel() * op.args[1].shape[-1] * sum(op.args[3])
    ),
    "aten::mv": _product(0),
    "aten::addmv": _product(1),
    "aten::dot": _product(0),
    "aten::addmm_": _product(1),
    "aten::baddbmm_": _product(1),
    "aten::_addmm_activation": _product(1),
    "aten::_scaled_dot_product_flash_attention_for_cpu": _attention(0, 2),
    "aten::_scaled_dot_product_flash_attention_for_cpu_backward": _attention(1, 5),
    "aten::_native_multi_head_attention": _fused_layer,
    "aten::_transformer_encoder_layer_fwd": _fused_layer,
    "aten::einsum": _einsum,
}


def flops_of(op: Op) -> int:
    from torch.utils.flop_counter import flop_registry

    if op.name in _FORMULAS:
        return int(_FORMULAS[op.name](op))
    formula = flop_registry.get(getattr(op.func, "overloadpacket", None))
    return int(formula(*op.args, **op.kwargs, out_val=op.result)) if formula else 0
