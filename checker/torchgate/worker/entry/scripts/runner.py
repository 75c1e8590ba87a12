"""An unedited script as a workload. It runs by itself, and the pass moves on where steps end."""

from __future__ import annotations

import os
import sys
import threading
from contextlib import ExitStack
from types import FrameType
from typing import Any

from torchgate.model.units import plural
from torchgate.model.workload import Workload
from torchgate.worker import backends
from torchgate.worker.entry.scripts import skipping, step_ends
from torchgate.worker.entry.scripts.launching import Launching
from torchgate.worker.entry.scripts.loops import Loops
from torchgate.worker.entry.scripts.program import Program
from torchgate.worker.entry.scripts.threads import OtherThreads
from torchgate.worker.errors import UserError
from torchgate.worker.lines import frames
from torchgate.worker.passes.seeding import seed
from torchgate.worker.passes.stepping import Plan, Progress
from torchgate.worker.process import checkout


class _Stop(BaseException):
    """Unwinds the script, past its `except Exception`."""


def run(workload: Workload, _: Any, plan: Plan[Any], loops: Loops | None = None) -> Any:
    """`loops` gets the loop of each step."""
    program = Program(workload.script)
    with ExitStack() as cleanup:
        steps = _Run(
            workload, Progress(plan), loops or (Loops() if workload.loop else None), cleanup
        )
        launching = Launching(workload, program, cleanup)
        backend = backends.backend_for(workload.device)
        ends = step_ends.AtOwnSync(backend, steps.step_ended, workload.warmup > 1, cleanup)
        if workload.step:
            step_ends.at_calls(workload.step, program, ends.work_done, steps.counts, cleanup)
        else:
            step_ends.at_optimizer_steps(ends.work_done, steps.counts, cleanup)
        skipping.skip(workload.skipped, cleanup)
        seed()
        try:
            try:
                os.chdir(checkout.entered().root)
                launching.run(workload.script)
            except SystemExit as exit:
                if exit.code:
                    raise
            ends.flush()
            if not steps.steps:
                steps.threads.wait()
        except _Stop:
            pass
        except BaseException:
            # It may have turned the stop into an error of its own.
            if not (steps.over or (steps.steps and steps.progress.can_finish_early())):
                raise
        return steps.outcome()


def _stop() -> None:
    raise _Stop


class _Run:
    def __init__(
        self, workload: Workload, progress: Progress[Any], loops: Loops | None, cleanup: ExitStack
    ) -> None:
        self.workload = workload
        self.progress = progress
        self.place = os.getpid(), threading.get_ident()
        self.steps = self.left = 0
        self.error: Exception | None = None
        self.loops = loops
        self.threads = OtherThreads(3 * (workload.warmup + workload.steps), _stop, cleanup)

    @property
    def over(self) -> bool:
        return self.error is not None or (self.steps > 0 and self.progress.wanted is None)

    def counts(self, frame: FrameType, optimizer: Any) -> bool:
        """Whether a step is in the main thread, and in the loop that the user chose."""
        if (os.getpid(), threading.get_ident()) != self.place:
            if os.getpid() == self.place[0] and not self.steps:
                self.threads.stepped()
            return False
        if self.loops is None:
            return True
        number, chosen = self.loops.enter(frame, optimizer).number, self.workload.loop
        return not chosen or number == chosen

    def step_ended(self) -> None:
        if (os.getpid(), threading.get_ident()) != self.place:
            return
        if not self.over:
            try:
                self._advance()
            except Exception as error:  # The script must not catch it.
                self.error = error
        if self.over:
            raise _Stop

    def outcome(self) -> Any:
        if self.error:
            raise self.error
        if not self.steps:
            raise self._never_stepped()
        if self.over or self.progress.can_finish_early():
            return self.progress.outcome
        workload, spare = self.workload, self.steps - self.workload.warmup
        ended = self.loops.steps[0] if self.loops and workload.loop else "the script"
        fewer = f"steps={spare}" if spare > 0 else "a lower warmup and steps"
        raise UserError(
            f"{ended} ended after {plural(self.steps, 'step')}, but warmup + steps is "
            f"{workload.warmup + workload.steps}",
            f"Give it arguments that make it run longer, or set {fewer}.",
        )

    def _advance(self) -> None:
        self.steps += 1
        if self.loops:
            self.loops.step_ended()
        if wanted := self.progress.wanted:
            if wanted.sync:
                wanted.sync()
            self.left -= 1
        else:
            self._check_device()
        while not self.left:
            self.progress.advance()
            if self.progress.wanted is None:
                return
            self.left = self.progress.wanted.times

    def _check_device(self) -> None:
        wanted, used = self.workload.device, backends.in_use().type
        if used != wanted:
            other = "Leave out the virtual chip" if self.workload.chip else f'Set device="{used}"'
            raise UserError(
                f"the script runs on {used}, not on {wanted}",
                f"{other}, or give the script the arguments that select {wanted}. "
                "The work of another process, such as a server's engine, is not measured.",
                frames.user_stack(sys._getframe()),
                "wrong-device",
                used,
            )

    def _never_stepped(self) -> UserError:
        if self.threads.error:
            return self.threads.error
        if raised := self.threads.raised:
            return UserError(f"the script ended without a step, after a thread raised {raised}", "")
        if self.workload.loop and self.loops and (seen := self.loops.seen):
            return UserError(
                f"the script has no loop {self.workload.loop}",
                f"It ran {', '.join(map(str, seen[:8]))}.",
            )
        if step := self.workload.step:
            return UserError(
                f"the script ended without a call of {step}",
                'Set step="package.module:function" to a function that it calls once in each step.',
            )
        return UserError(
            "the script ended without an optimizer step",
            'Set step="package.module:function" to a function that it calls once in each step. '
            "If it trains in processes that it starts, set ranks=N.",
        )
