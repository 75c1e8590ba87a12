"""Adds the lines that cost nothing themselves: where a result is kept, and its loop."""

from __future__ import annotations

from torchgate.analysis.base import Measured
from torchgate.worker.lines import frames, source
from torchgate.worker.probes.probe import Probe


class RelatedLines(Probe):
    name = "source"

    def finish(self, steps: int) -> Measured:
        lines = self.observer.lines
        for stack, entry in list(lines.entries.items()):
            if stack and entry.figures.keys() & {"output_bytes", "peak_memory"}:
                for frame in source.stored_at(stack[0])[:1]:
                    lines.relate(stack, "kept", frames.location(frame, "kept alive at"))
            for frame in source.branch_around(stack[0]) if stack else ():
                lines.relate(stack, "branch", frames.location(frame, "under"))
            for frame in source.loop_around(stack[0]) if stack else ():
                lines.relate(stack, "loop", frames.location(frame, "in the loop at"))
        return Measured()
