"""The FLOP formulas on the samples of torch's own operator tests, forwards and backwards.

Prints each [label, counted, expected].
"""

import json
from types import SimpleNamespace

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from torchgate.worker.torch_api.flop_formulas import flops_of
from torchgate.worker.torch_api.tensors import tensors


class Count(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.flops, self.names = 0, ""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs)
        call = SimpleNamespace(func=func, name=func._schema.name, args=args, kwargs=kwargs)
        call.inputs, call.outputs = tensors((*args, *kwargs.values())), tensors([result])
        call.result = result
        self.flops += flops_of(call) or 0
        self.names += call.name
        return result


def samples(names, device="cpu", dtype=torch.float32):
    for name in names.split():
        found = [
            (f"{name} {number}", info.op, [sample.input, *sample.args], sample.kwargs)
            for info in op_db
            if info.name == name
            for number, sample in enumerate(info.sample_inputs(device, dtype, requires_grad=True))
        ]
        assert found, name
        yield from found


def counted(op, args, kwargs):
    with Count() as forward:
        result = op(*args, **kwargs)
    with Count() as backward:
        result.sum().backward()
    return forward, backward


def by_torch(op, *args, **kwargs):
    with FlopCounterMode(display=False) as mode:
        op(*args, **kwargs)
    return mode.get_total_flops()


def products():
    """With ones for factors and zeros for addends, the result's sum counts the multiplications."""
    for names, addend in (
        ("mm bmm mv dot vdot matmul", None),
        ("addmm addmv addr addbmm baddbmm", 0),
        ("nn.functional.linear", 2),
        ("nn.functional.bilinear", 3),
    ):
        for label, op, args, kwargs in samples(names):
            ones = [torch.full_like(each, n != addend) for n, each in enumerate(args)]
            expected = 2 * int(op(*ones).sum())
            with Count() as plain:
                op(*args, **kwargs)
            yield label, plain.flops, expected
            if "." not in label:
                with Count() as into:
                    op(*ones, **kwargs, out=torch.empty(0))
                yield f"{label} out", into.flops, expected


def convolutions():
    """Each of the two gradients repeats every multiplication of the forward pass."""
    names = (f"nn.functional.conv{kind}{n}d" for kind in ("", "_transpose") for n in "123")
    for label, op, args, kwargs in samples(" ".join(names)):
        forward, backward = counted(op, args, kwargs)
        expected = by_torch(op, *args, **kwargs)
        yield label, [forward.flops, backward.flops], [expected, 2 * expected]


def attention():
    """The unfused path is made of bmm. A fused backward pass computes the scores again."""
    sdpa = torch.nn.functional.scaled_dot_product_attention
    for label, _, args, kwargs in samples("nn.functional.scaled_dot_product_attention"):
        kwargs = kwargs | {"dropout_p": 0.0}
        with sdpa_kernel(SDPBackend.MATH):
            expected = by_torch(sdpa, *args, **kwargs)
        forward, backward = counted(sdpa, args, kwargs)
        again = expected // 2 * ("flash" in forward.names)
        yield label, [forward.flops, backward.flops], [expected, 2 * expected + again]
    for label, op, args, kwargs in samples(
        "torch.ops.aten._flash_attention_forward torch.ops.aten._efficient_attention_forward",
        "meta",
        torch.float16,
    ):
        with Count() as forward:
            op(*args, **kwargs)
        q, k, v = (each.transpose(1, 2) for each in args[:3])
        if kwargs.get("cu_seqlens_q") is not None:
            k, v = (each[:, :, :1].expand(-1, -1, kwargs["max_seqlen_k"], -1) for each in (k, v))
        yield label, forward.flops, by_torch(sdpa, q, k, v)


def nested():
    """A nested product is that of each pair of its parts."""
    parts = [(torch.ones(n, n + 1), torch.ones(n + 1, 4)) for n in (2, 3)]
    left, right = (torch.nested.nested_tensor(list(each)) for each in zip(*parts, strict=True))
    with Count() as count:
        torch.bmm(left, right)
    yield "nested bmm", count.flops, sum(by_torch(torch.mm, *each) for each in parts)


print(json.dumps([*products(), *convolutions(), *attention(), *nested()]))
