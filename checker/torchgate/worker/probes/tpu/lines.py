"""Follows each instruction of a partitioned program back to the line that traced it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from torchgate.analysis.base import Measured
from torchgate.estimate import host
from torchgate.estimate.tpu.tiles import padded_size
from torchgate.model import unpriced
from torchgate.model.hlo import Instruction
from torchgate.model.samples import peaks
from torchgate.model.snapshot import Clue, Fit
from torchgate.trace import op_names, stacks
from torchgate.trace.lines import Naming
from torchgate.trace.stacks import Stack
from torchgate.virtual.xla.log import Compiled
from torchgate.worker.lines import frames
from torchgate.worker.probes.common.dispatch import Dispatch
from torchgate.worker.probes.events import Op
from torchgate.worker.probes.probe import Probe
from torchgate.worker.probes.tpu.costs import figures_of
from torchgate.worker.probes.tpu.executions import Execution, Executions
from torchgate.worker.torch_api import names, patches
from torchgate.worker.torch_api.tensors import is_wrapper_subclass, tensors

_LABEL = re.compile(r"torchgate(\d+)/")
# So many instructions around one without a line are searched for one that has.
_MOST_SEARCHED = 32


class ProgramLines(Probe):
    """Each op's nodes get a label, which torch_xla puts into their instructions' metadata."""

    name = "program_lines"
    needs = (Executions, Dispatch)

    def start(self) -> None:
        self.labels: dict[Stack, str] = {}
        self.stacks: list[Stack] = []
        self.name_ops = names.XLA_NAME_OPS.get()
        # With it on, a profiler's scope would take the label's place.
        names.XLA_SET_IR_DEBUG(False)
        for patch in (*patches.XLA_CUSTOM_CALLS.values(), *patches.XLA_COLLECTIVES.values()):
            patch.wrap(self.cleanup, self._undispatched)

    def after_op(self, op: Op) -> None:
        """A copy may share its source's node, whose label it must not replace."""
        if self.observer.step.steady and not op.is_free:
            self.observer.lines.add_per_step(op.stack, "host_time", host.TRACED_OP)
        is_copy = (
            op.name in op_names.XLA_SHARING and len({t.dtype for t in op.outputs + op.inputs}) == 1
        )
        if not (op.is_free or op.is_view or is_copy):
            self._label(op.outputs, op.stack)

    def finish(self, steps: int) -> Measured:
        executions, lines = self.observer.probe(Executions), self.observer.lines
        clues: dict[Stack, Clue] = {}
        for execution, count in executions.counted():
            stack_of = partial(self._stack, execution.compiled)
            for work in execution.estimate.work:
                stack, seconds = stack_of(work.instruction), count * work.seconds * work.times
                lines.add_per_step(stack, "device_time", seconds)
                for figure, amount in figures_of(work):
                    lines.add_per_step(stack, figure, count * amount)
                if work.bound == "unmodelled":
                    lines.add_per_step(stack, unpriced.of_lines(work.name), count * work.times)
                if work.passes > 1:
                    lost = seconds * (1 - 1 / work.passes)
                    lines.add_per_step(stack, "exposed_time.float32", lost)
                    text = f"A float32 matmul takes {work.passes} passes at this precision."
                    clues[stack] = Clue("step_time", text, frames.locations(stack, 1))
        measured = Measured(clues=tuple(clues.values())[:8])
        if highest := executions.highest():
            measured.memory = peaks([highest.buffers + n for n in highest.estimate.schedule.levels])
            measured.fit = Fit(0, 0, stacks.largest(self._held(highest), frames.locate))
        return measured

    def _held(self, execution: Execution) -> Counter[Stack]:
        """An argument is charged to the line that first uses it."""
        stack_of, lines = partial(self._stack, execution.compiled), self.observer.lines
        held: Counter[Stack] = Counter()
        for argument in execution.estimate.arguments:
            user = next(iter(argument.instruction.users), argument.instruction)
            held[stack_of(user)] += (size := padded_size(argument.array))
            lines.add(stack_of(user), "replicated_bytes", size * argument.is_replicated)
        for buffer in execution.estimate.schedule.at_peak:
            held[stack_of(buffer.maker)] += buffer.size
        for stack, size in held.items():
            lines.add(stack, "peak_memory", size)
            lines.name(stack, "set-up", Naming.SET_UP)
        return held

    def _undispatched(self, original: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        result = original(*arguments, **keywords)
        dispatch = self.observer.probe(Dispatch)
        stack = dispatch.place(dispatch.mode).stack
        self.observer.attempt(
            self, self._label, tensors([result, arguments] if result is None else [result]), stack
        )
        return result

    def _label(self, results: list[Any], stack: Stack) -> None:
        if stack not in self.labels:
            self.labels[stack] = f"torchgate{len(self.stacks)}/"
            self.stacks.append(stack)
        for tensor in results:
            if tensor.is_xla and not is_wrapper_subclass(type(tensor)):
                with suppress(RuntimeError):  # `scan` traces its body on fake tensors.
                    self.name_ops(tensor, self.labels[stack], 1)

    def _stack(self, compiled: Compiled, instruction: Instruction) -> Stack:
        """The compiler makes some instructions itself, which then take a neighbour's line."""
        around = [instruction]
        for each in around:
            number = each.attribute("op_name")
            name = compiled.op_names[int(number)] if compiled.op_names and number.isdigit() else ""
            if (label := _LABEL.match(name)) and (stack := self.stacks[int(label[1])]) != ():
                return stack
            if len(around) < _MOST_SEARCHED:
                around += (*each.operands[:4], *each.users[:4])
        return ()
