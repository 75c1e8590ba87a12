"""Which blocks flex attention skips. Its mask is too large to compute here, so it is sampled."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from typing import Any

import torch

from torchgate.trace import op_names
from torchgate.worker.torch_api import names, ops
from torchgate.worker.torch_api.signatures import mapped

# Along each side of a block, with both of its ends. A mask is sampled for so many of a batch.
_POINTS, _MOST_OF_A_BATCH = 3, 4
Counts = dict[str, tuple[int, ...]]
# For each of the running graph's flex kernels that is still to be launched: by the name of its
# parameter, how many blocks each row has. It is empty if the mask could not be sampled.
waiting: deque[Counts] = deque()


class BlockMask:
    """That of one node. Inductor rewrites the graph, so it keeps what it needs."""

    def __init__(self, node: Any, module: Any) -> None:
        mask = node.args[op_names.FLEX_MASKS[node.target.__name__]]
        query, key = (each.meta["val"].shape for each in node.args[:2])
        self.lengths = [ops.example_size(each[-2]) for each in (query, key)]
        self.batch = min(ops.example_size(query[0]), _MOST_OF_A_BATCH)
        self.blocks, self.has_full = mask[-3:-1], mask[4] is not None
        nodes = getattr(module, mask[-1].target).graph.nodes
        self.steps = [(each, each.op, each.target, each.args, each.kwargs) for each in nodes]
        # The nodes of the tensors and numbers that the mask's function has captured.
        self.captured = list(node.args[-1])
        self.known: Counts | None = None

    def counts(self, values: Mapping[Any, Any]) -> Counts:
        if self.known is None or self.captured:
            try:
                own = mapped(self.captured, torch.fx.Node, values.__getitem__)
                self.known = self._counts([getattr(each, "data", each) for each in own])
            except (RuntimeError, LookupError, TypeError, ValueError):
                self.known = {}
        return self.known

    def _counts(self, captured: list[Any]) -> Counts:
        queries, keys = map(_points, self.lengths, self.blocks)
        batch, head = torch.arange(self.batch, device="cpu"), queries.new_zeros(())
        given = [batch[:, None, None], head, queries[:, None], keys, *captured]
        found = self._run(given).expand(self.batch, len(queries), len(keys))
        found = found.reshape(self.batch, -1, _POINTS, len(keys) // _POINTS, _POINTS)
        full = found.all(4).all(2) & self.has_full
        partial = found.any(4).any(2) & ~full
        return {
            f"{kind}{side}{names.FLEX_BLOCK_COUNTS}": tuple(blocks.sum(axis).flatten().tolist())
            for kind, blocks in (("", partial), ("FULL_", full))
            for side, axis in (("KV", 2), ("Q", 1))
        }

    def _run(self, given: list[Any]) -> Any:
        values: dict[Any, Any] = {}
        for node, kind, target, *arguments in self.steps:
            positional, named = mapped(arguments, torch.fx.Node, values.__getitem__)
            if kind == "output":
                return positional[0]
            named = dict(named) | ({"device": "cpu"} if "device" in named else {})
            values[node] = given.pop(0) if kind == "placeholder" else target(*positional, **named)
        raise ValueError("the graph has no output")


def _points(length: int, block: int) -> Any:
    block = min(block, length)
    inside = [(block - 1) * n // (_POINTS - 1) for n in range(_POINTS)]
    every = [min(start + n, length - 1) for start in range(0, length, block) for n in inside]
    return torch.tensor(every, device="cpu")
