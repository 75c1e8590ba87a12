"""Has OpenXLA's CPU compiler partition and simplify a program, and ends it before it does more."""

from __future__ import annotations

import ctypes
import os
import shlex
import signal
import tempfile
import time
from functools import cache
from pathlib import Path

from torchgate.virtual.xla import messages, settings

# These rewrite for the CPU what a TPU runs as it is, or compute values. The package is pinned.
_CPU_ONLY_PASSES = (
    *("batched_gather_scatter_normalizer", "gather_simplifier", "scatter_simplifier"),
    *("scatter_expander", "select_and_scatter_expander", "bitcast_dtypes_expander"),
    *("dot_decomposer", "operand_upcaster", "change-op-data-type", "all-reduce-promotion"),
    *("convolution-group-converter", "convolution-canonicalization", "all_to_all_decomposer"),
    *("rng-expander", "rng-bit-generator-expander", "topk-decomposer", "comparison-expander"),
    *("cholesky_expander", "qr_expander", "eigh_expander", "triangular_solve_expander"),
    *("reduce-window-rewriter", "reduce-window-resizer", "tree_reduction_rewriter"),
    *("logistic-expander", "conditional-to-select", "constant_folding", "cse_barrier_expander"),
    *(
        f"float-normalization-{each}"
        for each in ("bf16", "f8e5m2", "f8e5m2fnuz", "f8e4m3fn", "f8e4m3fnuz", "s4", "u4")
    ),
)
# The compiler dumps the program before this pass and again after it, and so shows that the first
# dump is whole. Layouts, fusion and machine code all come later.
_LAST_PASS = "flatten-call-graph"
_PIPELINE = "HLO passes through layout assignment"
_POLL_SECONDS = 0.002


class PartitionError(Exception):
    pass


def partition(module: bytes, options: bytes) -> tuple[bytes, str]:
    """The compiler's dump of the program for one chip, as a protocol buffer and as text."""
    if b"annotate_device_placement" in module:
        module = messages.with_moves(module)
    if b"batch-norm-" in module:
        # The partitioner would gather a batch norm's whole batch, so it is spelled out first.
        only = {"enable_hlo_passes_only": f"batchnorm_expander,{_LAST_PASS}"}
        module = messages.module_in(_dumped(module, options, only)[0])
    return _dumped(module, options, {"disable_hlo_passes": ",".join(_CPU_ONLY_PASSES)})


def _dumped(module: bytes, options: bytes, passes: dict[str, str]) -> tuple[bytes, str]:
    _libraries()
    with tempfile.TemporaryDirectory(dir=settings.read().scratch) as name:
        folder = Path(name)
        if not (child := os.fork()):
            try:
                _compile(module, options, passes, folder)
            finally:
                os._exit(0)
        while not (ended := os.waitpid(child, os.WNOHANG)[0]) and not _is_dumped(folder):
            time.sleep(_POLL_SECONDS)
        if not ended:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
        if not _is_dumped(folder):
            said = (folder / "output").read_text(errors="replace").splitlines()
            errors = [line for line in said if line.startswith(("F0", "error: "))]
            reason = errors[0].partition("] " if errors[0][0] == "F" else " ")[2] if errors else ""
            raise PartitionError(reason[:1000] or "it was ended, perhaps for want of memory")
        data, text = (next(folder.glob(f"*.before_{_LAST_PASS}*.{each}")) for each in ("pb", "txt"))
        return data.read_bytes(), text.read_text()


def _is_dumped(folder: Path) -> bool:
    return any(folder.glob(f"*.after_{_LAST_PASS}.*"))


@cache
def _libraries() -> tuple[ctypes.CDLL, ctypes.CDLL]:
    """Loading them starts no thread, so each fork can use them."""
    found = settings.read()
    return ctypes.CDLL(found.plugin), ctypes.CDLL(found.cpu_compiler)


def _compile(module: bytes, options: bytes, passes: dict[str, str], folder: Path) -> None:
    output = os.open(folder / "output", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(output, 2)
    flags = {
        "dump_to": str(folder),
        "dump_hlo_as_text": "true",
        "dump_hlo_as_proto": "true",
        "dump_hlo_pass_re": _LAST_PASS,
        "dump_hlo_pipeline_re": _PIPELINE,
        **passes,
    }
    os.environ["XLA_FLAGS"] = " ".join(f"--xla_{k}={shlex.quote(v)}" for k, v in flags.items())
    plugin, cpu = _libraries()
    plugin.tpu_run_compiler.restype = ctypes.c_char_p
    size = ctypes.c_size_t
    error = plugin.tpu_run_compiler(
        cpu.GetPjrtApi,
        size(settings.read().chips),
        module,
        size(len(module)),
        options,
        size(len(options)),
    )
    os.write(output, b"\nerror: " + (error or b"it made no dump"))
