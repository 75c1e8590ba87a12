"""Brings the offsets of packed sequences to the host, where a formula can read them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch

from torchgate.trace import op_names
from torchgate.worker.probes.events import Op
from torchgate.worker.simulate.gpu import contents, native
from torchgate.worker.torch_api.signatures import mapped
from torchgate.worker.torch_api.tensors import is_fake


def with_offsets_on_host(op: Op) -> Op:
    if not op_names.packable_backend(op.name):
        return op
    args, kwargs = mapped((op.args, op.kwargs), torch.Tensor, _on_host)
    return replace(op, args=args, kwargs=kwargs)


def _on_host(tensor: Any) -> Any:
    if tensor.dtype != torch.int32 or not tensor.is_cuda or is_fake(tensor):
        return tensor
    if native.is_loaded():
        with native.Unobserved():
            value = contents.load(tensor)
        return value.data if value.real else tensor
    if torch.cuda.is_current_stream_capturing():
        return tensor
    return torch.empty_like(tensor, device="cpu").copy_(tensor)
