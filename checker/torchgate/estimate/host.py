"""What the host takes, by counts. These are round figures for one core of a current server."""

from __future__ import annotations

from torchgate.estimate.events import Cost

# One call of a Python or a C function, with the bytecode up to the next.
PYTHON_CALL = 0.2e-6
# An op in torch's dispatcher and autograd, apart from any launch. A view is such an op.
DISPATCH = 1.5e-6
# What an op adds that checks its operands and allocates a result.
WORKING_OP = 2e-6
# A launch of a kernel or a copy, a call of cuBLAS, cuDNN or NCCL, and a call on an event.
LAUNCH = 3.5e-6
LIBRARY_CALL = 10e-6
MARKER = 1e-6
# The guards and wrappers round a compiled graph, and the launch of a CUDA graph.
COMPILED_CALL = 30e-6
GRAPH_LAUNCH = 10e-6
# From the end of the device's work until the host goes on.
WAKE_UP = 5e-6
# The driver's freeing of one block of memory, and its allocating another later.
RELEASE = 300e-6
# torch_xla's making of one node, and its start of a program and handling of each buffer.
TRACED_OP = 15e-6
EXECUTION = 200e-6
BUFFER = 1e-6
# One transfer to a TPU or from it, beside its bytes.
TRANSFER = 50e-6
# Bytes a second that a thread copies, and the FLOPs of the host's own matmuls.
BANDWIDTH = 10e9
FLOPS = 500e9
# The least that a compile of a graph is taken to last.
COMPILE = 1.0


def python(calls: float) -> Cost:
    return Cost("Python", calls * PYTHON_CALL, cause="python")
