"""What processes share of compiling. Dynamo always traces anew, so its counts do not change."""

from __future__ import annotations

import hashlib
import importlib
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from torchgate.model.workload import Workload
from torchgate.worker.torch_api import patches, versions
from torchgate.worker.torch_api.import_hooks import after_import


def share_compiler_checks(cleanup: ExitStack, scratch: str) -> None:
    patches.INSTRUCTION_SET_CHECK.wrap_if_present(cleanup, partial(_check_once, scratch))


def always_autotune(cleanup: ExitStack) -> None:
    def search(_: Any, _tuner: Any, _key: Any, _configs: Any, time_all: Callable[[], None]) -> bool:
        time_all()
        return False

    patches.TRITON_STORED_CHOICE.wrap_if_present(cleanup, search)


def _check_once(scratch: str, check: Callable[..., bool], isa: Any, code: str) -> bool:
    from torch._inductor import config

    question = f"{config.__file__} {config.cpp.cxx} {isa.build_arch_flags()} {code}"
    passed = Path(scratch, f"builds-{_digest(question)}")
    if not passed.exists() and check(isa, code):
        passed.touch()
    return passed.exists()


def share_graphs(workload: Workload, code: str, scratch: str, warm_up: ExitStack) -> None:
    """Among the processes that time one workload of one `code`. Others may compile differently.

    Inductor's caches close with `warm_up`, so a step that compiles is timed compiling.
    """
    tag = _digest(code, workload.name, workload.device)
    programs = os.path.join(scratch, f"programs-{tag}")
    os.environ["XLA_PERSISTENT_CACHE_PATH"] = programs
    after_import(warm_up, "torch.compiler.config", partial(_set_tag, tag))
    after_import(warm_up, "torch._inductor.config", partial(_open, warm_up, "fx_graph_cache"))
    after_import(
        warm_up, "torch._functorch.config", partial(_open, warm_up, "enable_autograd_cache")
    )


@contextmanager
def keeping_graph(folder: str, tag: str) -> Iterator[None]:
    """Have Inductor look in `folder` for the graph that it compiles now, or else store it there."""
    with ExitStack() as cleanup:
        if versions.CACHE_KEY_TAG.exists():
            _open(cleanup, "fx_graph_cache", importlib.import_module("torch._inductor.config"))
            patch = importlib.import_module("torch.compiler.config").patch
            cleanup.enter_context(patch(cache_key_tag=tag))
            patches.INDUCTOR_CACHE_FOLDER.replace(cleanup, partial(os.path.join, folder))
        yield


def _set_tag(tag: str, config: Any) -> None:
    if versions.CACHE_KEY_TAG.exists():
        config.cache_key_tag = tag


def _open(cleanup: ExitStack, name: str, config: Any) -> None:
    """The environment turned the cache off for the other passes, and outranks any assignment."""
    entry = config._config.get(name)
    if hasattr(entry, "env_value_force"):
        cleanup.callback(setattr, entry, "env_value_force", entry.env_value_force)
        entry.env_value_force = type(entry).env_value_force


def _digest(*parts: str) -> str:
    return hashlib.sha256(os.fsencode("\0".join(parts))).hexdigest()[:16]
