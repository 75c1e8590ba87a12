"""The programs that each steady step executes, and the buffers that are alive meanwhile."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar

from torchgate.estimate.tpu import program
from torchgate.estimate.tpu.program import Estimate
from torchgate.estimate.tpu.tiles import padded_size
from torchgate.model.messages import Hints
from torchgate.virtual.xla import log
from torchgate.worker.probes.probe import Probe, Step
from torchgate.worker.simulate import virtual

# A step of fewer kernels is quick to trace many times.
MIN_KERNELS = 500


@dataclass(frozen=True)
class Execution:
    compiled: log.Compiled
    estimate: Estimate
    # The bytes of all live buffers as it starts, its arguments among them.
    buffers: int

    @property
    def peak(self) -> int:
        return self.buffers + max(self.estimate.schedule.levels)


class Executions(Probe):
    name = "virtual_tpu"
    serves_phases = True
    # The log gives each entry once, so these last as long as the process.
    programs: ClassVar[dict[int, log.Compiled]] = {}
    estimates: ClassVar[dict[str, Estimate]] = {}
    sizes: ClassVar[dict[int, int]] = {}

    def start(self) -> None:
        self.steps: list[list[Execution]] = []
        # Each step's executions again, with the bytes of each read of the host's among them.
        self.with_reads: list[list[Execution | int]] = []
        # Since the last step ended: the executions and reads, and every buffer that was alive.
        self.logged: list[log.Executed | log.Read] = []
        self.seen = dict(self.sizes)
        # The same of the step that ended last.
        self.latest = self.logged

    def begin(self, step: Step) -> None:
        if not step.index:
            self.read_log()
            self.logged, self.seen = [], dict(self.sizes)

    def end(self, step: Step) -> None:
        logged = self.latest = self.read_log()
        if step.steady:
            self.steps.append(self.with_buffers(logged))
            own = iter(self.steps[-1])
            self.with_reads.append(
                [e.size if isinstance(e, log.Read) else next(own) for e in logged]
            )
        self.logged, self.seen = [], dict(self.sizes)

    def with_buffers(self, logged: Iterable[log.Executed | log.Read]) -> list[Execution]:
        """`logged` must reach to the present."""
        executed = [each for each in logged if isinstance(each, log.Executed)]
        return list(map(self.execution, executed, self._levels(executed, self.seen)))

    def counted(self) -> list[tuple[Execution, int]]:
        """One execution of each program, with the number of them in all the steady steps."""
        every = [each for step in self.steps for each in step]
        one = {each.compiled.program: each for each in every}
        counts = Counter(each.compiled.program for each in every)
        return [(one[number], count) for number, count in counts.items()]

    def highest(self) -> Execution | None:
        return max((e for step in self.steps for e in step), key=lambda e: e.peak, default=None)

    def hint(self, hints: Hints) -> Hints:
        kinds = {tuple((e.compiled.program, e.buffers) for e in step) for step in self.steps}
        is_large = sum(len(each.estimate.work) for each in self.steps[0]) >= MIN_KERNELS
        if len(kinds) == 1 and is_large:
            return replace(hints, repeats=len(self.steps))
        return hints

    def read_log(self) -> list[log.Executed | log.Read]:
        """Returns the list to which it has added."""
        for entry in log.take():
            if isinstance(entry, log.Made):
                self.seen[entry.buffer] = self.sizes[entry.buffer] = padded_size(entry.array)
            elif isinstance(entry, log.Freed):
                del self.sizes[entry.buffer]
            elif isinstance(entry, log.Executed | log.Read):
                self.logged.append(entry)
            else:
                self.programs[entry.program] = entry
        return self.logged

    def _levels(self, executed: list[log.Executed], sizes: dict[int, int]) -> list[int]:
        """Buffers are freed on several threads at no fixed moment. So one counts as alive until
        it is last an argument, or to the step's end if it outlives the step."""
        alive, levels = set(self.sizes), []
        total = sum(self.sizes.values())
        for each in reversed(executed):
            total -= sum(sizes.get(buffer, 0) for buffer in alive.intersection(each.results))
            alive.difference_update(each.results)
            total += sum(sizes.get(buffer, 0) for buffer in set(each.arguments) - alive)
            alive.update(each.arguments)
            levels.append(total)
        return levels[::-1]

    def execution(self, executed: log.Executed, buffers: int) -> Execution:
        compiled = self.programs[executed.program]
        if compiled.folder not in self.estimates:
            self.estimates[compiled.folder] = program.estimate(compiled.module(), virtual.chip())
        return Execution(compiled, self.estimates[compiled.folder], buffers)
