"""Stops Triton's compiler as soon as the rest of its work could change nothing on a virtual GPU.

A kernel is lowered to LLVM's IR, which gives its shared memory and so whether it can be launched.
Inductor's pointwise and reduction kernels always can be, and stop at Triton's own IR.
That IR takes the place of the machine code, so the stand-in has it at each launch.
"""

from __future__ import annotations

import re
import weakref
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from torchgate.estimate.gpu.triton import ir
from torchgate.virtual.cuda.records import TRITON_MARK
from torchgate.worker.torch_api import patches

_SIMPLE = re.compile(r"triton_(poi|for|red|per|spl)_")
# What the stages that are left out would say of a simple kernel.
_METADATA = {
    **dict.fromkeys(("shared", "tmem_size", "global_scratch_size", "profile_scratch_size"), 0),
    **dict.fromkeys(("global_scratch_align", "profile_scratch_align"), 1),
    "cluster_dims": (1, 1, 1),
    "tensordesc_meta": [],
}
_LOCATION = re.compile(r"^#loc.*\n| loc\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)", re.MULTILINE)
# Triton's cache must not give what other code than this has stored.
CODE = zlib.crc32(Path(__file__).read_bytes() + Path(ir.__file__).read_bytes())
_first_candidates: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def shorten(cleanup: ExitStack) -> None:
    patches.TRITON_STAGES.wrap_if_present(cleanup, _add_stages)
    patches.TRITON_CACHE_KEY.wrap_if_present(cleanup, lambda key, own: f"{key(own)}-virtual-{CODE}")
    patches.INDUCTOR_CANDIDATE.wrap_if_present(cleanup, _compile_candidate)
    patches.INDUCTOR_TIMING.wrap_if_present(cleanup, lambda *_, **__: 1.0)
    patches.INDUCTOR_SEARCH.wrap_if_present(cleanup, lambda _, tuner, first, *__, **___: first)
    patches.INDUCTOR_STORED_PADDING.wrap_if_present(cleanup, lambda *_: None)


def _add_stages(add: Callable[..., None], backend: Any, stages: dict[str, Any], *rest: Any) -> None:
    add(backend, stages, *rest)
    stages |= {name: partial(_lower, stages[name]) for name in ("ttgir", "llir")}
    code, make_ir = [b"\0"], stages.get("ttir")

    def keep_ir(*arguments: Any) -> Any:
        module = make_ir(*arguments)  # type: ignore[misc]
        code[0] = _as_machine_code(_LOCATION.sub("", str(module)))
        return module

    stages |= {"ptx": lambda *_: "", "cubin": lambda *_: code[0]}
    stages |= {"ttir": keep_ir} if make_ir else {}


def _as_machine_code(text: str) -> bytes:
    module, letters = ir.Module(text), ""
    for number, (_, kind) in enumerate(module.parameters):
        if whole := re.match(r"i(\d+)", kind):
            letters += str(max(int(whole[1]) // 8, 1))
        elif kind.startswith("!tt.ptr"):
            letters += (
                "v" if number in module.steering else "w" if number in module.written else "r"
            )
        else:
            letters += "-"
    return f"{TRITON_MARK}{letters}\n{text}\0".encode()


def _lower(stage: Callable[..., Any], module: Any, metadata: dict[str, Any]) -> Any:
    if isinstance(module, str):
        return module
    name = metadata.setdefault("name", module.get_entry_func_name())
    if not _SIMPLE.match(name) or "tensordesc" in str(module):
        return stage(module, metadata)
    metadata |= _METADATA
    return ""


def _compile_candidate(compile: Callable[..., Any], tuner: Any, config: Any, **options: Any) -> Any:
    """All candidates seem to take the same time, so the first wins. The others load its code."""
    if _SIMPLE.match(tuner.inductor_meta.get("kernel_name", "")):
        config = _first_candidates.setdefault(tuner, config)
    return compile(tuner, config, **options)
