"""Notes when the user's code looks for a package of fast kernels, finds none, and goes on."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from torchgate.worker.lines import frames
from torchgate.worker.simulate import notes
from torchgate.worker.torch_api import patches

RULE = "missing-kernel"
# By module, what it is called. Libraries look for many of these whether or not they are wanted.
_PACKAGES = {
    **dict.fromkeys(("flash_attn_interface", "flash_attn_3"), "FlashAttention 3"),
    "flash_attn": "FlashAttention",
    "kernels": "Hugging Face's kernels",
    "transformer_engine": "Transformer Engine",
    "liger_kernel": "Liger",
    **dict.fromkeys(("apex", "amp_C", "fused_layer_norm_cuda"), "Apex"),
    **{name: name for name in ("xformers", "causal_conv1d", "mamba_ssm", "fla", "flashinfer")},
    **{name: name for name in ("sageattention", "natten", "grouped_gemm", "deep_gemm", "triton")},
    **{name: name for name in ("cut_cross_entropy", "bitsandbytes", "torchao", "quack")},
}


def watch(cleanup: ExitStack) -> None:
    sys.meta_path.append(finder := _Last())
    cleanup.callback(sys.meta_path.remove, finder)
    patches.HUB_KERNEL.wrap_if_present(cleanup, _hub_kernel)


class _Last:
    """It is asked only for what the other finders lack."""

    def find_spec(self, name: str, *_: object) -> None:
        if name in _PACKAGES and not self._is_found_later(name):
            _note(f"{_PACKAGES[name]} is not installed here")

    def _is_found_later(self, name: str) -> bool:
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        return any(each.find_spec(name, None) for each in later)


def _hub_kernel(get: Callable[..., Any], repo_id: str, *given: Any, **named: Any) -> Any:
    try:
        return get(repo_id, *given, **named)
    except Exception:
        _note(f"the kernel {repo_id} could not be loaded here")
        raise


def _note(what: str) -> None:
    frame: Any = sys._getframe()
    while (file := frame.f_code.co_filename).startswith(("<", frames.OWN)) or "importlib" in file:
        frame = frame.f_back
    if frames.is_user(file):
        notes.add(f"{what}, so the job may not take its production path", "", rule=RULE)
