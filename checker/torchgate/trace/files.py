"""A trace's file: one pickle for each part, so that a killed run leaves its first steps."""

from __future__ import annotations

import array
import collections
import pickle
from contextlib import suppress
from itertools import islice
from typing import IO, Any

from torchgate.estimate.gpu.kernels import Buffer, TritonLaunch
from torchgate.model.chips import KernelCost
from torchgate.model.snapshot import Location
from torchgate.trace import calls, entries, lines, stacks
from torchgate.trace.trace import Source, Trace

# A workload can write to the file, so nothing else may be called while it is read.
_ALLOWED: tuple[Any, ...] = (
    *(range, int, array.array, array._array_reconstructor),  # type: ignore[attr-defined]
    *(collections.Counter, collections.defaultdict, Location, Source, Trace, stacks.detailed),
    *(calls.Call, calls.Tensor, calls.AttentionSizes, lines.LineCosts, lines.Share, lines.Naming),
    *(entries.Op, entries.Origin, entries.CudaCall, entries.Direct, entries.CompiledCall),
    *(entries.Allocation, entries.Tally, entries.Batch, entries.ModelCall),
    *(Buffer, TritonLaunch, KernelCost),
)


class Writer:
    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.pickler = file, pickle.Pickler(file, protocol=4)
        self.written = 0, 0, 0, 0

    def write(self, trace: Trace, with_lines: bool = False) -> None:
        """What has been added since the last call. The lines can be written only once."""
        distinct, length, steps, sources = self.written
        self.written = len(trace.entries), len(trace.order), len(trace.steps), len(trace.sources)
        part = Trace(
            trace.device,
            trace.entries[distinct : self.written[0]],
            trace.order[length : self.written[1]],
            trace.steps[steps:],
            trace.phases[:],
            trace.steady,
            dict(islice(trace.sources.items(), sources, None)),
            trace.lines if with_lines else lines.LineCosts(),
            trace.formula_error,
            trace.ranks,
        )
        self.pickler.dump(part)
        self.file.flush()


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        for each in _ALLOWED:
            if (each.__module__, each.__qualname__) == (module, name):
                return each
        raise ValueError(f"a trace cannot hold {module}.{name}")


def read(file: IO[bytes]) -> Trace:
    """A last part that was cut short is left out."""
    whole, reader = Trace(""), _Reader(file)
    with suppress(EOFError, pickle.UnpicklingError):
        while part := reader.load():
            whole.entries += part.entries
            whole.order += part.order
            whole.steps += part.steps
            whole.sources |= part.sources
            whole.lines.include(part.lines)
            whole.device, whole.phases, whole.steady = part.device, part.phases, part.steady
            whole.formula_error, whole.ranks = part.formula_error, part.ranks
    return whole
