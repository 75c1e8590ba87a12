"""`shapes_only=True`: tensors have shapes and no data, apart from small ones that steer code."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import torch
from torch._subclasses import fake_tensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from torchgate.worker.errors import UserError
from torchgate.worker.lines import frames
from torchgate.worker.probes.op import is_fake, is_wrapper, tensors
from torchgate.worker.simulate import fake_group, notes
from torchgate.worker.torch_api.patching import allow_swapping, wrap

# Whole numbers up to this many keep their values: a device mesh, positions, masks and tokens.
MAX_REAL_INTEGERS = 1 << 22
_NEEDS_VALUES = (fake_tensor.DataDependentOutputException, fake_tensor.DynamicOutputShapeException)
_aten = torch.ops.aten


def begin(cleanup: ExitStack) -> None:
    # Compiled kernels would read the data.
    cleanup.enter_context(torch.compiler.set_stance("force_eager"))
    wrap(cleanup, torch, "compile", _note_compile)
    allow_swapping(cleanup)
    for name in ("tolist", "numpy"):
        wrap(cleanup, fake_tensor.FakeTensor, name, _read_as_zeros(name))
    cleanup.enter_context(_ShapesOnly())


def _note_compile(compile: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if not kwargs.get("disable"):
        notes.add(
            "shapes_only turns torch.compile off, so these are the figures of the eager step",
            "To gate graph breaks, recompiles and fusion, add a workload without shapes_only.",
        )
    return compile(*args, **kwargs)


class _ShapesOnly(TorchDispatchMode):  # type: ignore[misc]
    """torch's fake mode is on for single ops only, since libraries take it for a compiler's."""

    def __init__(self) -> None:
        super().__init__()
        self.fake = fake_tensor.FakeTensorMode(allow_non_fake_inputs=True)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if any(map(is_wrapper, types)):
            return NotImplemented
        if func is torch.ops.prim.device.default:
            return args[0].device
        # What follows is no work of the user's Python.
        profile = sys.getprofile()
        sys.setprofile(None)
        try:
            return self._run(func, args, kwargs or {})
        finally:
            sys.setprofile(profile)

    def _run(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE):
            return func(*args, **kwargs)
        inputs = tensors((*args, *kwargs.values()))
        if any(map(is_fake, inputs)):
            return self._fake(func, args, kwargs)
        if func.is_view or func._schema.is_mutable or func.namespace != "aten":
            return func(*args, **kwargs)
        with suppress(*_NEEDS_VALUES), self.fake:
            result = func(*args, **kwargs)
            if not all(map(_keeps_values, tensors([result]))):
                return result
        return func(*args, **kwargs)

    def _fake(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if func is _aten._local_scalar_dense.default:
            return torch.zeros((), dtype=args[0].dtype).item()
        if func.namespace == "c10d":
            return fake_group.without_data(func, args[0])
        if func in (_aten.equal.default, _aten.allclose.default):
            return args[0].shape == args[1].shape
        try:
            with self.fake:
                return func(*args, **kwargs)
        except _NEEDS_VALUES:
            raise UserError(
                f"{func.name()} reads values to shape its result, and shapes_only has none",
                "Keep the shape fixed, as with torch.where or a mask, or measure without "
                "shapes_only at a size that fits.",
                frames.user_stack(sys._getframe()),
            ) from None


def _keeps_values(tensor: Any) -> bool:
    whole = not (tensor.is_floating_point() or tensor.is_complex())
    return bool(tensor.is_meta and tensor.device.type == "meta") or tensor.numel() <= (
        MAX_REAL_INTEGERS if whole and tensor.dtype != torch.uint8 else 1
    )


def _read_as_zeros(name: str) -> Callable[..., Any]:
    def read(_: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        with _disable_current_modes():
            zeros = torch.zeros((), dtype=tensor.dtype).expand(tensor.shape)
        return getattr(zeros, name)(*args, **kwargs)

    return read
