"""The collectives of torch.distributed: DDP's reducer, FSDP, DTensor and direct calls."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from torchgate.model.counts import Reading
from torchgate.worker.lines import frames
from torchgate.worker.lines.frames import Stack
from torchgate.worker.probes.common.dispatch import Dispatch
from torchgate.worker.probes.events import Op
from torchgate.worker.probes.probe import Measured, Probe
from torchgate.worker.torch_api import ops, patches
from torchgate.worker.torch_api.tensors import size, tensors

# A word in an op's name without its underscores, and its kind in XLA's spelling.
_KINDS = {
    "allreduce": "all-reduce",
    "allgather": "all-gather",
    "reducescatter": "reduce-scatter",
    "alltoall": "all-to-all",
    **{each: each for each in ("broadcast", "reduce", "gather", "scatter", "send", "recv")},
    "barrier": "barrier",
}


def _kind_of(op: str) -> str:
    name = (
        op.partition("::")[2].replace("_", "") if op.startswith(ops.COLLECTIVE_NAMESPACES) else ""
    )
    return next((kind for word, kind in _KINDS.items() if word in name), "")


class _Counting(Probe):
    name = "collectives"
    figures = {"collectives": 1, "collective_bytes": 1}

    def start(self) -> None:
        self.totals: Counter[str] = Counter(dict.fromkeys(self.figures, 0))
        self.in_whole_steps = self.totals.copy()

    def read(self, reading: Reading) -> None:
        self.in_whole_steps = self.totals.copy()

    def finish(self, steps: int) -> Measured:
        return Measured(cost={name: total / steps for name, total in self.in_whole_steps.items()})

    def _add(self, stack: Stack, kind: str, operands: Iterable[Any]) -> None:
        """The bytes are those of the whole array: after a gather, and before a scatter."""
        moved = max(sum(map(size, tensors([each]))) for each in operands) * (kind != "barrier")
        for figure, amount in (("collectives", 1), ("collective_bytes", moved)):
            self.totals.update({figure: amount, f"{figure}.{kind}": amount})
            self.observer.lines.add_per_step(stack, figure, amount)


class Collectives(_Counting):
    needs = (Dispatch,)

    def after_op(self, op: Op) -> None:
        if self.observer.step.steady and op.name.startswith(ops.COLLECTIVE_NAMESPACES):
            # An op of the older kind returns its own operands.
            results = [] if op.name.startswith(ops.C10D) else [op.result]
            if kind := _kind_of(op.name):
                self._add(op.stack, kind, [*op.args, *op.kwargs.values(), *results])

    after_replayed_op = after_op


class RecordedCollectives(_Counting):
    """Every collective ends in one of c10d's ops, so no other op need be watched."""

    def start(self) -> None:
        super().start()
        for name in ops.c10d_ops():
            if kind := _kind_of(name):
                patches.collective(name).wrap(self.cleanup, partial(self._called, kind))

    def _called(self, kind: str, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self.observer.step.steady:
            self.observer.attempt(self, self._add, frames.user_stack(sys._getframe()), kind, args)
        return original(*args, **kwargs)
