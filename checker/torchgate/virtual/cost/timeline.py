"""Plays a schedule through, with the core, HBM and the interconnect working side by side."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from torchgate.virtual.cost.arithmetic import FREE
from torchgate.virtual.cost.chips import Chip
from torchgate.virtual.cost.collectives import Collective, find_collectives
from torchgate.virtual.cost.compute import Cost, compute_cost
from torchgate.virtual.cost.loops import trip_count
from torchgate.virtual.cost.names import Names
from torchgate.virtual.cost.program import Computation, Instruction


@dataclass
class Tally:
    # By op_name and by the kind of instruction that makes it a guess, which is "" for most.
    seconds: defaultdict[tuple[str, str], float] = field(default_factory=lambda: defaultdict(float))
    # By op_name and kind of collective.
    collectives: Counter[tuple[str, str]] = field(default_factory=Counter)
    collective_bytes: Counter[tuple[str, str]] = field(default_factory=Counter)

    @property
    def total(self) -> float:
        return sum(self.seconds.values())

    def add(self, other: Tally, times: int, guess: str) -> None:
        for (name, inner_guess), seconds in other.seconds.items():
            self.seconds[name, guess or inner_guess] += seconds * times
        for key, count in other.collectives.items():
            self.collectives[key] += count * times
            self.collective_bytes[key] += other.collective_bytes[key] * times


@dataclass
class _Queue:
    """Transfers that go one after another, in the background. Both fields are seconds of work."""

    asked: float = 0.0
    served: float = 0.0

    def run(self, seconds: float) -> None:
        self.served = min(self.asked, self.served + seconds)


@dataclass(frozen=True)
class _Transfer:
    queue: _Queue
    # It is over once the queue has served this much.
    end: float
    name: str


class Timeline:
    """One run of one computation."""

    def __init__(self, chip: Chip, devices: int, names: Names) -> None:
        self._chip, self._devices, self._names = chip, devices, names
        self._tally = Tally()
        self._links, self._hbm, self._host = _Queue(), _Queue(), _Queue()
        self._started: dict[Instruction, _Transfer] = {}

    def play(self, computation: Computation) -> Tally:
        for instruction in computation.instructions:
            if instruction.opcode not in FREE:
                self._step(instruction)
        # Those whose end lies outside the computation, as in a pipelined loop.
        for transfer in self._started.values():
            self._wait(transfer)
        return self._tally

    def _step(self, instruction: Instruction) -> None:
        opcode = instruction.opcode
        if opcode in ("while", "conditional", "call"):
            self._control(instruction)
        elif opcode.endswith("-done"):
            self._finish(instruction)
        elif collectives := find_collectives(instruction, self._devices):
            self._communicate(instruction, collectives)
        elif opcode.endswith("-start"):
            self._start(instruction)
        elif opcode != "async-update":
            self._compute(instruction)

    def _compute(self, instruction: Instruction) -> None:
        cost = compute_cost(instruction, self._chip)
        if cost.seconds:
            self._spend(self._names.of(instruction), cost)

    def _spend(self, name: str, cost: Cost) -> None:
        self._tally.seconds[name, cost.guess] += cost.seconds
        self._pass(cost.seconds, cost.hbm_seconds)

    def _pass(self, seconds: float, hbm_seconds: float = 0.0) -> None:
        self._links.run(seconds)
        self._host.run(seconds)
        # Copies get only the bandwidth that the core leaves.
        self._hbm.run(seconds - hbm_seconds)

    def _wait(self, transfer: _Transfer) -> None:
        if (left := transfer.end - transfer.queue.served) > 0:
            self._spend(transfer.name, Cost(left))

    def _enqueue(self, start: Instruction, queue: _Queue, seconds: float, name: str) -> None:
        queue.asked += seconds
        self._started[start] = _Transfer(queue, queue.asked, name)

    def _finish(self, done: Instruction) -> None:
        # A transfer's state is passed along as the first operand of whatever carries it.
        start = done
        while start not in self._started and start.operands:
            start = start.operands[0]
        if start in self._started:
            self._wait(self._started.pop(start))

    def _start(self, start: Instruction) -> None:
        name = self._names.of(start)
        result = start.shape.parts[0 if start.opcode == "copy-start" else 1]
        if start.calls and start.calls[0].root.opcode not in ("slice", "dynamic-slice", "copy"):
            # Work that is handed to another core, such as a SparseCore, whose speed is not known.
            self._nested(self._play(start.calls[0]), 1, "async-start")
            self._enqueue(start, self._hbm, 0.0, name)
            return
        ends = [*result.arrays, *start.operands[0].shape.arrays]
        if any(array.on_host for array in ends):
            self._enqueue(start, self._host, result.padded_size / self._chip.host_rate, name)
        else:
            moved = result.padded_size * sum(array.in_hbm for array in ends)
            self._enqueue(start, self._hbm, moved / self._chip.hbm_rate, name)

    def _communicate(self, instruction: Instruction, collectives: list[Collective]) -> None:
        phase = collectives[0].phase
        if phase in ("start", "whole"):
            for collective in collectives:
                name = collective.instruction.op_name or self._names.of(instruction)
                self._tally.collectives[name, collective.kind] += 1
                self._tally.collective_bytes[name, collective.kind] += collective.size
                self._enqueue(instruction, self._links, collective.seconds(self._chip), name)
        if phase in ("middle", "whole") and instruction.opcode == "fusion":
            self._compute(instruction)
        if phase in ("done", "whole"):
            self._finish(instruction)

    def _control(self, instruction: Instruction) -> None:
        tallies = [self._play(called) for called in instruction.calls]
        if instruction.opcode == "conditional":
            self._nested(max(tallies, key=lambda tally: tally.total), 1, "conditional")
            return
        trips = trip_count(instruction) if instruction.opcode == "while" else 1
        for tally in tallies:
            self._nested(tally, 1 if trips is None else trips, "while" if trips is None else "")

    def _play(self, computation: Computation) -> Tally:
        return Timeline(self._chip, self._devices, self._names).play(computation)

    def _nested(self, tally: Tally, times: int, guess: str) -> None:
        self._tally.add(tally, times, guess)
        self._pass(tally.total * times)
