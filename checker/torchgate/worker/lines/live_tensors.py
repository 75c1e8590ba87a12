"""Finds the tensors that Python refers to."""

from __future__ import annotations

import gc
import sys
import weakref
from typing import Any

# The collector no longer lists these. Parameters are left out, since torch may swap them.
_frozen: list[weakref.ref[Any]] = []


def freeze() -> None:
    """Spare the collector all the objects that exist now."""
    parameter = sys.modules["torch"].nn.Parameter
    _frozen[:] = [weakref.ref(each) for each in find() if not isinstance(each, parameter)]
    gc.freeze()


def find() -> list[Any]:
    objects, tensor = gc.get_objects(), sys.modules["torch"].Tensor
    # `isinstance` would run the code of lazy objects.
    kinds = {kind for kind in set(map(type, objects)) if issubclass(kind, tensor)}
    young = [each for each in objects if type(each) in kinds]
    old = (each for reference in _frozen if (each := reference()) is not None)
    return list({id(each): each for each in (*old, *young)}.values())
