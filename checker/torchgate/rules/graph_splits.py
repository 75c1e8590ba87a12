"""What a host sync or a fallback itself costs, by stopping the device in the middle of a step.

An allowance for either covers this much.

- `host_syncs`, `executions`: For each new sync: one graph, if a sync was seen to run one. For each
  new call of a fallback: what the op was seen to cause.
- Transfers and their bytes: For each new sync: what syncs were seen to read, up to 64 KiB, and one
  number sent back. For each new call of a fallback: what the op was seen to move beyond its calls
  in the baseline, with twice the average for a recording's later calls; without tracing, 4 KiB each
  way.
- `output_bytes`, `aliased_bytes`, `collective_bytes`, `compiled_memory`: For each new sync: those
  bytes. For each new call of a fallback: those bytes.
- `compiles`: For each new sync: the graph's pieces, once, if the warm-up had no such step. For each
  new call of a fallback: the same.
- `flops`, `wide_flops`: For each new sync: work that a later graph repeats (`repeated_flops`) and
  that was traced only once (`traced_flops`), up to one step's. For each new call of a fallback: the
  same.
- Op counts, `collectives`, `DynamoSyncInputExecuteTime`: For each new sync: one. For each new call
  of a fallback: one.

Removing a sync joins two graphs. `largest_graph` and `compiled_memory` may then grow to the sums of
the old graphs, `joined_ops` and `joined_memory`.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from torchgate.model.fields import Number
from torchgate.model.names import DYNAMO_INPUT_SYNC
from torchgate.model.snapshot import Result
from torchgate.rules.figure import BeforeAfter, Change, Weight
from torchgate.rules.rule import FigureRule

# As many as printing a small tensor takes.
_CALLS_TO_READ = 1000


class SplittingRule(FigureRule):
    """Each new call cuts the step into more graphs, which raises other figures too."""

    def effects(self, change: Change, size: Number, sides: BeforeAfter) -> Mapping[str, Number]:
        raise NotImplementedError

    def weigh(self, change: Change, size: Number, sides: BeforeAfter) -> Weight:
        weight = super().weigh(change, size, sides)
        return replace(weight, effects={**self.effects(change, size, sides), **weight.effects})


def overhead(result: Result, names: Sequence[str], calls: Number) -> dict[str, Number]:
    """What was seen to move during a cause's calls, scaled to all `calls` of them.

    Calls that were not seen, as in a long recording, may move twice as much as those that were.
    """
    seen = [result.overheads[name] for name in names if name in result.overheads]
    scale = max(2 * calls / sum(each.calls for each in seen) - 1, 1) if seen else 0
    return {
        figure: math.ceil(scale * sum(each.figures.get(figure, 0) for each in seen))
        for figure in {figure for each in seen for figure in each.figures}
    }


def costs(
    sides: BeforeAfter,
    calls: Number,
    traffic: Mapping[str, Number],
    warmup: Sequence[Number],
    steady: Sequence[Number],
) -> dict[str, Number]:
    """The bounds for so many more `calls`, which move `traffic` and occur as in the series."""
    steps = sides.new.steps or 1
    read, written = (traffic[name] / steps for name in ("bytes_from_device", "bytes_to_device"))
    repeated = min(_repeated_flops(sides), sides.before.get("flops", 0) * calls / steps)
    return {
        **traffic,
        "compiles": _first_compiles(sides.result, warmup, steady),
        "warmup_compiles": math.ceil(calls / steps) + 1,
        DYNAMO_INPUT_SYNC: calls,
        **dict.fromkeys(("traced_ops", "dispatched_ops", "collectives"), calls / steps),
        "python_calls": _CALLS_TO_READ * calls / steps,
        **dict.fromkeys(("flops", "wide_flops"), repeated),
        **dict.fromkeys(("output_bytes", "aliased_bytes", "collective_bytes"), read),
        "compiled_memory": read + written,
    }


def _repeated_flops(sides: BeforeAfter) -> Number:
    """A graph that stops early keeps only the value that is read, so the next redoes the rest.

    Such work shows in two graphs, and was traced only once. Either sign alone can mislead.
    """
    untraced = sides.after.get("flops", 0) - sides.after.get("traced_flops", math.inf)
    if sides.has("traced_flops"):
        untraced = max(untraced, sides.rise("flops") - sides.rise("traced_flops"))
    return max(min(untraced, sides.rise("repeated_flops")), 0)


def _first_compiles(result: Result, warmup: Sequence[Number], steady: Sequence[Number]) -> Number:
    """The pieces of a graph are compiled once, in the first step that is cut so often."""
    compiles, most = result.steady.counts.get("compiles", ()), max(steady, default=0)
    # The very first step has graphs of its own, as when an optimizer makes its state.
    if not most or len(compiles) != len(steady) or max(warmup[1:], default=0) >= most:
        return 0
    return min(compiles[steady.index(most)], math.ceil(most / result.steady.span) + 1)
