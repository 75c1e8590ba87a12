"""Lines that run no op, yet decide what the compiler makes of the others."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Callable
from typing import Any

import torch

from torchgate.worker import frames
from torchgate.worker.line_costs import Naming
from torchgate.worker.op import size
from torchgate.worker.patching import wrap
from torchgate.worker.probes.probe import Probe

# The passes of the matrix unit that one float32 matmul takes beyond the first.
_EXTRA_PASSES = {"high": 2, "highest": 5}


class Shardings(Probe):
    """Charges what one chip holds of a tensor to the line of the set-up that shards it."""

    name = "shardings"

    def start(self) -> None:
        self.native = sys.modules["torch_xla"]._XLAC
        wrap(self.cleanup, self.native, "_xla_mark_sharding", self._mark)

    def _mark(self, mark: Callable[..., Any], tensor: Any, *more: Any) -> Any:
        result = mark(tensor, *more)
        if self.watch.step.index < 0:
            self.watch.attempt(self, self._charge, tensor, frames.user_stack(sys._getframe()))
        return result

    def _charge(self, tensor: Any, stack: frames.Stack) -> None:
        tiled = re.search(r"devices=\[([\d,]+)\]", self.native._get_xla_sharding_spec(tensor))
        # An axis beyond the tensor's own counts its replicas.
        parts = math.prod(map(int, tiled[1].split(",")[: tensor.dim()])) if tiled else 1
        self.watch.lines.add(stack, "device_memory", size(tensor) // parts)
        self.watch.lines.name(stack, "mark_sharding", Naming.SET_UP)


class Precision(Probe):
    name = "precision"

    def start(self) -> None:
        if xla := sys.modules.get("torch_xla"):
            wrap(self.cleanup, xla._XLAC, "_xla_set_mat_mul_precision", self._set)
        else:
            wrap(self.cleanup, torch._C, "_set_float32_matmul_precision", self._set)

    def _set(self, set_precision: Callable[[str], None], precision: str) -> None:
        set_precision(precision)
        stack = frames.user_stack(sys._getframe())
        self.watch.lines.add(stack, "matmul_passes", _EXTRA_PASSES.get(precision, 0))
        self.watch.lines.name(stack, "precision", Naming.SET_UP)
