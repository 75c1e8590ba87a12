"""Follows the tensors that depend on no input of a step."""

from __future__ import annotations

import weakref
from typing import Any

import torch

from torchgate.trace import op_names
from torchgate.worker.probes.events import Op
from torchgate.worker.torch_api import names
from torchgate.worker.torch_api.tensors import is_fake

# Python's data is compared by value up to so many elements.
MAX_COMPARED = 1 << 16


class Recipes:
    """A constant tensor is known by a hash of the ops and arguments that made it."""

    def __init__(self) -> None:
        self.recipes: dict[int, tuple[int, Any]] = {}

    def of(self, op: Op) -> int:
        """0 if the op's result is not constant."""
        recipe = self._recipe(op)
        for number, tensor in enumerate(op.outputs):
            self._remember(tensor, recipe and hash((recipe, number)))
        return recipe or 0

    def _recipe(self, op: Op) -> int | None:
        if op.backward or torch.Tag.nondeterministic_seeded in getattr(op.func, "tags", ()):
            return None
        if op.name in op_names.FROM_DATA:
            data = op.inputs[0]
            readable = data.is_cpu and data.numel() <= MAX_COMPARED and not is_fake(data)
            return hash(repr(names.UNCOUNTED_TOLIST(data))) if readable else None
        if any(isinstance(each, torch.TypedStorage | torch.UntypedStorage) for each in op.args):
            return None
        skipped = bool(op_names.SHAPED_LIKE.search(op.name))
        if not (op.outputs and all(id(each) in self.recipes for each in op.inputs[skipped:])):
            return None
        shape = () if op.outputs[0].is_nested else tuple(op.outputs[0].shape)
        return hash((op.name, shape, self._key([*op.args[skipped:], *op.kwargs.values()])))

    def _key(self, value: Any) -> object:
        if isinstance(value, torch.Tensor):
            return self.recipes[id(value)][0]
        return tuple(map(self._key, value)) if isinstance(value, list | tuple) else repr(value)

    def _remember(self, tensor: Any, recipe: int | None) -> None:
        key = id(tensor)
        if recipe:
            self.recipes[key] = recipe, weakref.ref(tensor, lambda _: self.recipes.pop(key, None))
        else:
            self.recipes.pop(key, None)
