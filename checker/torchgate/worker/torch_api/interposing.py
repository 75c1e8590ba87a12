"""Gets between a program and the calls that a fix changes."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial, wraps
from typing import Any

import torch

from torchgate.worker.torch_api import names, patches
from torchgate.worker.torch_api.import_hooks import after_import
from torchgate.worker.torch_api.patching import Around, Patch, calls_the_program


def wrap_with_signature(cleanup: ExitStack, function: str, around: Around) -> None:
    """On import, if it exists. Libraries read the signatures of each other's constructors."""

    def wrap(_: object) -> None:
        if patch.exists():
            original = patch.get()

            @calls_the_program
            def call(*arguments: Any, **keywords: Any) -> Any:
                return around(original, *arguments, **keywords)

            patch.replace(cleanup, wraps(original)(call))

    after_import(cleanup, (patch := Patch(function)).module, wrap)


def at_outermost_calls(cleanup: ExitStack, around: Callable[[Any, Callable[[], Any]], Any]) -> None:
    """`around` gets a module and its call. Inside, torch and Dynamo find nothing replaced."""
    patch, is_on = patches.MODULE_CALL, True
    original = patch.get()

    @calls_the_program
    def outermost(module: Any, *arguments: Any, **keywords: Any) -> Any:
        if torch.compiler.is_compiling() or names.CURRENT_NODE() is not None:
            return original(module, *arguments, **keywords)
        patch.replace(None, original)
        try:
            return around(module, partial(original, module, *arguments, **keywords))
        finally:
            patch.replace(None, outermost if is_on else original)

    @cleanup.callback
    def end() -> None:
        nonlocal is_on
        is_on = False

    patch.replace(cleanup, outermost)
