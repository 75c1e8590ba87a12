"""Answers each request for a pass: finds the workload's code, and hands it to that pass."""

from __future__ import annotations

import importlib
from contextlib import ExitStack
from functools import partial

from torchgate.model import messages
from torchgate.model.timings import Round
from torchgate.model.workload import Workload
from torchgate.worker.backends import backend_of
from torchgate.worker.entry import loading
from torchgate.worker.entry.scripts import runner
from torchgate.worker.entry.scripts.loops import Loops
from torchgate.worker.errors import UserError
from torchgate.worker.passes import instructions, recording, timing
from torchgate.worker.passes.seeding import seed
from torchgate.worker.passes.stepping import Runner
from torchgate.worker.process.channel import Channel
from torchgate.worker.simulate import fixes


def record(request: messages.Record, channel: Channel) -> messages.Recording:
    workload = request.workload
    backend = backend_of(workload)
    backend.prepare(request.purpose, request.folder)
    run, loops = _find(workload), None
    if workload.script:
        run = partial(runner.run, workload, loops=(loops := Loops()))
    with ExitStack() as cleanup:
        fixes.apply(workload, cleanup)
        return recording.record(request, backend, run, channel.report_progress, loops)


def sample(request: messages.Sample) -> Round:
    return timing.sample(request, _find(request.workload))


def interleave(request: messages.Interleave, channel: Channel) -> None:
    timing.interleave(request, _find(request.workload), channel)


def count_instructions(request: messages.CountInstructions) -> messages.Dumped:
    return instructions.count(request, _find(request.workload))


def _find(workload: Workload) -> Runner:
    seed()
    importlib.invalidate_caches()
    if workload.script:
        return partial(runner.run, workload)
    if workload.pytest:
        from torchgate.worker.entry import pytest_step

        return partial(pytest_step.run, workload)
    definitions = loading.definitions_in(workload.file)
    if found := workload.closest(each.workload for each in definitions):
        return next(each.run for each in definitions if each.workload is found)
    raise UserError(f"{workload.file} did not declare {workload.name} when imported again")
