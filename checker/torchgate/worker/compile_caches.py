"""What one run's processes share of compiling. A pass that counts compiles shares no graph."""

from __future__ import annotations

import os
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from torchgate.worker import checkout
from torchgate.worker.importing import after_import
from torchgate.worker.patching import wrap


def share_compiler_checks(cleanup: ExitStack) -> None:
    """Inductor tries each instruction set in a new Python, which takes seconds in each process."""

    def remember(module: Any) -> None:
        if hasattr(getattr(module, "VecISA", None), "check_build"):
            wrap(cleanup, module.VecISA, "check_build", _check_once)

    after_import(cleanup, "torch._inductor.cpu_vec_isa", remember)


def _check_once(check: Callable[..., bool], isa: Any, code: str) -> bool:
    from torch._inductor import config

    question = f"{config.__file__} {config.cpp.cxx} {isa.build_arch_flags()} {code}"
    passed = Path(checkout.entered().scratch, f"builds-{zlib.crc32(question.encode())}")
    if not passed.exists() and check(isa, code):
        passed.touch()
    return passed.exists()


def share_graphs(cleanup: ExitStack) -> None:
    """Among the timing processes of one side, since the two may compile one graph differently."""
    entered = checkout.entered()
    side = f"{zlib.crc32(os.fsencode(entered.root + entered.side))}"
    for module, name, value in (
        ("torch._inductor.config", "fx_graph_cache", True),
        ("torch._functorch.config", "enable_autograd_cache", True),
        ("torch.compiler.config", "cache_key_tag", side),
    ):
        # torch reads these from the environment once, where the other passes turn them off.
        after_import(cleanup, module, lambda config, n=name, v=value: _set(config, n, v))  # type: ignore[misc]
    os.environ["XLA_PERSISTENT_CACHE_PATH"] = os.path.join(entered.scratch, f"programs-{side}")


def _set(config: Any, name: str, value: object) -> None:
    if hasattr(config, name):
        setattr(config, name, value)
