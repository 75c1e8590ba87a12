"""Programs for test_virtual_plugin.py, which runs this file where there is no network.

Like the worker, it imports torch once and forks for each scene. A scene returns what it saw.
"""

import ctypes
import json
import os
import re
import sys
import traceback
from contextlib import ExitStack
from pathlib import Path

import torch
import torch._dynamo
from torch.utils._python_dispatch import TorchDispatchMode

from torchgate.virtual import chips, environ, labels
from torchgate.virtual.journal import Compile, Execution

FRONT_END, CACHE, SCRATCH = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
if FRONT_END == "xla":
    import torch_xla

MODEL = """\
def loss(x, w):
    hidden = x @ w
    return hidden.tanh().sum()

def attend(q):
    from torch_xla.experimental.custom_kernel import flash_attention
    return flash_attention(q, q, q).sum()

def outgrow(x):
    scores = x @ x.t()
    return scores.softmax(-1) @ x + scores.softmax(0).amax(1, keepdim=True)
"""


def model(moved=0):
    path, names = SCRATCH / "model.py", {"__name__": "__main__"}
    path.write_text("\n" * moved + MODEL)
    exec(compile(path.read_text(), path, "exec"), names)
    return names


def ones(*shape):
    return torch.ones(*shape, device=FRONT_END)


def sync():
    if FRONT_END == "xla":
        torch_xla.sync(wait=True)
        torch_xla.core.xla_model.wait_device_ops()
    else:
        torch.accelerator.synchronize()


def settled(journal, kind=Execution):
    sync()
    return [event for event in journal.drain() if isinstance(event, kind)]


class Labeller(TorchDispatchMode):
    """Labels each op with its line in the model. A backward op gets its forward op's."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        node = torch._C._current_autograd_node()
        stack = node.metadata.get("traceback_", []) if node else traceback.format_stack()
        lines = re.findall(r'/model.py", line (\d+)', "".join(stack))
        with labels.label(int(lines[-1]) if lines else 0):
            return op(*args, **(kwargs or {}))


def observe(stack, compiled=False):
    if FRONT_END == "tpu":
        stack.enter_context(labels.torchtpu_origins())
        return
    stack.enter_context(labels.xla_origins())
    if compiled:
        stack.enter_context(labels.openxla_labels(lambda frames: frames[0][1] if frames else 0))
    else:
        stack.enter_context(torch.autograd.set_detect_anomaly(True, check_nan=False))
        stack.enter_context(Labeller())


def line_of(program, op_name):
    origin = program.origins.of(op_name)
    if origin is None or FRONT_END == "xla":
        return origin and origin.label
    return next((line for file, line, _ in origin.stack if file.endswith("/model.py")), None)


def summary(journal):
    programs = [event.program for event in settled(journal, Compile)]
    lines = {
        line_of(program, name.decode())
        for program in programs
        for name in re.findall(rb"#\d+", program.optimized())
    }
    return {
        "keys": [program.key for program in programs],
        "cached": [program.cached for program in programs],
        "lines": sorted(filter(None, lines)),
    }


def train(journal, moved=0, traced=False, compiled=False):
    x, w = ones(64, 256), ones(256, 128).requires_grad_()
    loss = model(moved)["loss"]
    if compiled:
        loss = torch.compile(loss, backend="openxla" if FRONT_END == "xla" else "tpu")
    settled(journal)
    with ExitStack() as stack:
        if traced:
            observe(stack, compiled)
        result = loss(x, w)
        result.backward()
        seen = summary(journal)
    if FRONT_END == "xla":
        counted = torch_xla._XLAC._xla_metric_data("CompileTime")[0]
    else:
        counted = torch.tpu._get_cache_misses()
    return {**seen, "counted": counted, "compiles": journal.totals().compiles}


def pallas(journal, moved=0):
    q = ones(1, 1, 512, 128).requires_grad_()
    settled(journal)
    model(moved)["attend"](q).backward()
    program = settled(journal)[-1].program
    kernels = program.optimized().count(b"tpu_custom_call")
    return {"key": program.key, "cached": program.cached, "kernels": kernels}


def memory(journal):
    idle = torch.ones(1024, 129).to(FRONT_END)
    sync()
    uploaded = journal.totals()
    w = ones(1024, 1024)
    settled(journal)
    journal.reset_most_live()
    before = journal.totals()
    w.tanh_()
    (run,) = settled(journal)
    after = journal.totals()
    values = w.to("cpu", non_blocking=True)
    sync()
    return {
        "uploaded": uploaded._asdict(),
        "growth": after.most_live_bytes - before.live_bytes,
        "aliased": run.program.memory.aliased,
        "other": run.other_bytes,
        "peak": run.peak,
        "read": [journal.totals().read_bytes, values.sum().item(), idle.numel()],
    }


def outgrow(journal, rows):
    x = ones(rows, 128)
    settled(journal)
    function = model()["outgrow"]
    with ExitStack() as stack:
        observe(stack)
        result = (torch.compile(function) if FRONT_END == "tpu" else function)(x)
        program = settled(journal)[-1].program
    largest = program.overflow.largest[0]
    return {
        "basis": program.basis,
        "cached": program.cached,
        "used": program.overflow.used,
        "available": program.overflow.available,
        "largest": [largest.bytes, largest.shape, line_of(program, largest.op_name)],
        "shape": list(result.cpu().shape),
    }


def sharded(journal):
    import torch_xla.distributed.spmd as xs

    torch_xla.runtime.use_spmd()
    count = torch_xla.runtime.global_runtime_device_count()
    w = ones(2048, 1024)
    xs.mark_sharding(w, xs.Mesh(list(range(count)), (count,), ("chips",)), ("chips", None))
    settled(journal)
    live = journal.totals().live_bytes
    total = w.sum()
    (run,) = settled(journal)
    talks = b"all-reduce" in run.program.optimized()
    return {"devices": count, "live": live, "talks": talks, "value": total.item()}


def identity(journal):
    kept = ones(8, 128)
    sync()
    xm = torch_xla.core.xla_model
    limit = xm.get_memory_info(kept.device)["bytes_limit"]
    return {"kind": xm.xla_device_kind(), "limit": limit, "flags": os.environ["LIBTPU_INIT_ARGS"]}


def refusal(journal):
    """Calls PJRT_CopyToDeviceStream_Destroy, which the plugin leaves out, and reads the error."""
    entry = ctypes.CDLL(os.environ["TPU_LIBRARY_PATH"]).GetPjrtApi
    entry.restype = ctypes.POINTER(ctypes.c_void_p)
    slots = entry()[5:100]
    function = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)
    args = (ctypes.c_size_t * 5)(40, 0, function(slots[77])(None))
    function(slots[1])(args)
    return ctypes.string_at(args[3], args[4]).decode()


def play(name, scene, slice, options):
    target = chips.parse(slice)
    for variable, flag in options.pop("flags", {}).items():
        os.environ[variable] = f"{os.environ.get(variable, '')} {flag}"
    os.environ.update(environ.variables(FRONT_END, target, CACHE, SCRATCH))
    if damaged := options.pop("damage", None):
        for key in json.loads((SCRATCH / damaged).read_text())["keys"]:
            entry = CACHE / "programs" / key
            entry.write_bytes(entry.read_bytes()[:-1])
    seen = globals()[scene](environ.attach(FRONT_END, target), **options)
    (SCRATCH / name).write_text(json.dumps(seen))


for name, arguments in json.load(sys.stdin).items():
    if not os.fork():
        try:
            play(name, *arguments)
        except Exception:
            traceback.print_exc()
        os._exit(0)
    os.wait()
