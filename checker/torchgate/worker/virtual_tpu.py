"""Puts this process on the virtual TPU."""

from __future__ import annotations

import os
import signal
from dataclasses import dataclass, field
from pathlib import Path

from torchgate.model.messages import Attach
from torchgate.virtual import chips, environ
from torchgate.virtual.errors import VirtualTpuError
from torchgate.virtual.journal import Journal, Program
from torchgate.virtual.libtpu import FrontEnd
from torchgate.worker import frames
from torchgate.worker.frames import Stack


@dataclass
class VirtualTpu:
    slice: chips.Slice
    journal: Journal
    # The compiler keeps only a number for each op, so the stacks are numbered.
    labels: dict[Stack, int] = field(default_factory=dict)
    stacks: list[Stack] = field(default_factory=list)

    def label(self, stack: Stack) -> int:
        if stack not in self.labels:
            self.labels[stack] = len(self.stacks)
            self.stacks.append(stack)
        return self.labels[stack]

    def stack_of(self, program: Program, op_name: str) -> Stack:
        """The user's stack behind an instruction of a compiled program."""
        origin = program.origins.of(op_name)
        if origin is None:
            return ()
        labelled = () if origin.label is None else self.stacks[origin.label]
        return labelled or frames.keep_user(origin.stack)


attached: VirtualTpu | None = None


def attach(request: Attach) -> None:
    global attached
    front_end: FrontEnd = "xla" if request.device == "xla" else "tpu"
    slice = chips.parse(request.compile_for)
    # libtpu profiles itself by this signal, and Lightning resets it to what Python last set.
    signal.signal(signal.SIGPROF, signal.SIG_IGN)
    try:
        os.environ |= environ.variables(
            front_end, slice, Path(request.cache), Path(request.scratch)
        )
        attached = VirtualTpu(slice, environ.attach(front_end, slice))
    except VirtualTpuError as error:
        raise frames.Refusal(error.problem, error.advice) from error


def current() -> VirtualTpu:
    assert attached
    return attached
