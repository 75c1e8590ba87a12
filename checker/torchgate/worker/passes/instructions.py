"""Counts a step's instructions, in a worker that was started under Callgrind uninstrumented."""

from __future__ import annotations

import ctypes
import gc
import mmap
import os
import time

import torch

from torchgate.model.messages import CountInstructions, Dumped
from torchgate.worker.backends import backend_of
from torchgate.worker.passes import conditions
from torchgate.worker.passes.stepping import Plan, Runner, Steps
from torchgate.worker.passes.timing import silence
from torchgate.worker.process import checkout

# Valgrind's x86-64 client request, as a function of one pointer. Having it as bytes spares
# users a compiler: mov rax,rdi; xor edx,edx; four rotations of rdi; xchg rbx,rbx; ret.
_CLIENT_REQUEST = bytes.fromhex("4889f8 31d2 48c1c703 48c1c70d 48c1c73d 48c1c733 4887db c3")
_CALLGRIND = ord("C") << 24 | ord("T") << 16
_DUMP, _ZERO, _START = _CALLGRIND, _CALLGRIND + 1, _CALLGRIND + 4
SLOW_STEP_SECONDS = 0.005


def count(request: CountInstructions, run: Runner) -> Dumped:
    """Dump `loops` steps and then twice as many: the difference has no harness in it."""
    spec = request.workload
    backend = backend_of(spec)
    torch.set_num_threads(1)
    page = mmap.mmap(-1, mmap.PAGESIZE, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    page.write(_CLIENT_REQUEST)
    address = ctypes.addressof(ctypes.c_char.from_buffer(page))
    tell = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(address)
    dump, zero, start = ((ctypes.c_uint64 * 6)(code) for code in (_DUMP, _ZERO, _START))

    def warm_up() -> Plan[int]:
        yield Steps(spec.warmup + 2, backend.sync)
        began = time.perf_counter()
        yield Steps(1, backend.sync)
        loops = spec.steps if time.perf_counter() - began > SLOW_STEP_SECONDS else 200
        # CPython specialises bytecode that has run often enough.
        yield Steps(2 * loops, backend.sync)
        return loops

    def plan() -> Plan[Dumped]:
        backend.settle()
        if spec.script:  # It has no steps to spare.
            yield Steps(spec.watched_warmup, backend.sync)
        loops = spec.steps if spec.script else (yield from warm_up())
        spare = 0 if spec.script else loops
        gc.collect()
        gc.disable()
        tell(start)
        for times in (spare, spare, spare + loops):
            tell(zero)
            yield Steps(times, backend.sync)
            tell(dump)
        return Dumped(loops, os.getpid())

    silence()
    with conditions.of(spec, counts_instructions=True):
        reply: Dumped = run(backend.handle, plan())
    checkout.verify()
    return reply
