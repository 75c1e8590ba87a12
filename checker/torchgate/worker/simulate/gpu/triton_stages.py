"""Stops Triton's compiler as soon as the rest of its work could change nothing on a virtual GPU.

A kernel is lowered to LLVM's IR, which gives its shared memory and so whether it can be launched.
Inductor's pointwise and reduction kernels always can be, and stop at Triton's own IR.
"""

from __future__ import annotations

import re
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from torchgate.worker.torch_api import patches

_SIMPLE = re.compile(r"triton_(poi|for|red|per|spl)_")
# What the stages that are left out would say of a simple kernel.
_METADATA = {
    **dict.fromkeys(("shared", "tmem_size", "global_scratch_size", "profile_scratch_size"), 0),
    **dict.fromkeys(("global_scratch_align", "profile_scratch_align"), 1),
    "cluster_dims": (1, 1, 1),
    "tensordesc_meta": [],
}
_first_candidates: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def shorten(cleanup: ExitStack) -> None:
    patches.TRITON_STAGES.wrap_if_present(cleanup, _add_stages)
    patches.TRITON_CACHE_KEY.wrap_if_present(cleanup, lambda key, own: f"{key(own)}-virtual")
    patches.INDUCTOR_CANDIDATE.wrap_if_present(cleanup, _compile_candidate)
    patches.INDUCTOR_TIMING.wrap_if_present(cleanup, lambda *_, **__: 1.0)
    patches.INDUCTOR_SEARCH.wrap_if_present(cleanup, lambda _, tuner, first, *__, **___: first)
    patches.INDUCTOR_STORED_PADDING.wrap_if_present(cleanup, lambda *_: None)


def _add_stages(add: Callable[..., None], backend: Any, stages: dict[str, Any], *rest: Any) -> None:
    add(backend, stages, *rest)
    stages |= {name: partial(_lower, stages[name]) for name in ("ttgir", "llir")}
    stages |= {"ptx": lambda *_: "", "cubin": lambda *_: b"\0"}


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
