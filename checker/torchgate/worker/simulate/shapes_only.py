"""`shapes_only=True`: tensors have shapes and no data, apart from small ones that steer code."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import torch

from torchgate.trace import op_names
from torchgate.worker.errors import UserError
from torchgate.worker.lines import frames
from torchgate.worker.simulate import fake_group, notes
from torchgate.worker.torch_api import dispatch_modes, names, ops, patches
from torchgate.worker.torch_api.tensors import is_fake, is_wrapper_subclass, tensors

# Whole numbers up to this many keep their values: a device mesh, positions, masks and tokens.
MAX_REAL_INTEGERS = 1 << 22


def begin(cleanup: ExitStack) -> None:
    # Compiled kernels would read the data.
    cleanup.enter_context(torch.compiler.set_stance("force_eager"))
    patches.COMPILE.wrap(cleanup, _note_compile)
    patches.allow_swapping(cleanup)
    for name, patch in patches.FAKE_READS.items():
        patch.wrap(cleanup, _read_as_zeros(name))
    mode = dispatch_modes.make(dispatch_modes.Layer.SHAPES_ONLY, _ShapesOnly().dispatch)
    cleanup.enter_context(dispatch_modes.entered(mode))


def _note_compile(compile: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if not kwargs.get("disable"):
        notes.add(
            "shapes_only turns torch.compile off, so these are the figures of the eager step",
            "To gate graph breaks, recompiles and fusion, add a workload without shapes_only.",
        )
    return compile(*args, **kwargs)


class _ShapesOnly:
    """torch's fake mode is on for single ops only, since libraries take it for a compiler's."""

    def __init__(self) -> None:
        self.fake = names.FAKE_MODE(allow_non_fake_inputs=True)
        self.needs_values = tuple(error.get() for error in names.NEEDS_VALUES)

    def dispatch(self, func: Any, types: Any, args: tuple[Any, ...], kwargs: Any) -> Any:
        if any(map(is_wrapper_subclass, types)):
            return NotImplemented
        if ops.name_of(func) == op_names.DEVICE_OF:
            return args[0].device
        # What follows is no work of the user's Python.
        profile = sys.getprofile()
        sys.setprofile(None)
        try:
            return self._run(func, args, kwargs)
        finally:
            sys.setprofile(profile)

    def _run(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if dispatch_modes.in_fake_mode():
            return func(*args, **kwargs)
        inputs = tensors((*args, *kwargs.values()))
        if any(map(is_fake, inputs)):
            return self._fake(func, args, kwargs)
        if func.is_view or names.schema_of(func).is_mutable or func.namespace != "aten":
            return func(*args, **kwargs)
        with suppress(*self.needs_values), self.fake:
            result = func(*args, **kwargs)
            if not all(map(_keeps_values, tensors([result]))):
                return result
        return func(*args, **kwargs)

    def _fake(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if ops.name_of(func) == op_names.SCALAR_READ:
            return torch.zeros((), dtype=args[0].dtype).item()
        if func.namespace == "c10d":
            return fake_group.without_data(func, args[0])
        if ops.name_of(func) in op_names.COMPARING:
            return args[0].shape == args[1].shape
        try:
            with self.fake:
                return func(*args, **kwargs)
        except self.needs_values:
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
        with names.WITHOUT_MODES():
            zeros = torch.zeros((), dtype=tensor.dtype).expand(tensor.shape)
        return getattr(zeros, name)(*args, **kwargs)

    return read
