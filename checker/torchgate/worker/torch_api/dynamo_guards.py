"""Lets compiled code be found again under a dispatch mode.

Dynamo makes its guards with the modes off. Older releases, such as 2.9, check them with the modes
on, where no tensor matches: every call would compile again, and the ninth would run uncompiled.
Such a cache entry gets a twin, which runs the same code and checks the guards with the modes off.
"""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from torchgate.worker.torch_api import names, patches, versions

# For each entry's guards, the backend that it was compiled for, which an entry does not tell.
_backends: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
_twins: weakref.WeakSet[Any] = weakref.WeakSet()


def ignore_modes(cleanup: ExitStack, attempt: Callable[..., Any]) -> None:
    """`attempt` calls a function, and keeps its failure from the user's program."""
    if versions.GUARDS_IGNORE_MODES.exists():
        return

    def on_miss(convert: Callable[..., Any], callback: Any, *arguments: Any) -> Any:
        backend = _backend_of(callback)
        if twin := attempt(_find, backend, *arguments[:2]):
            return twin
        converted = convert(callback, *arguments)
        if made := getattr(converted, "guarded_code", None):
            _backends[made.guard_manager] = backend
        return converted

    patches.COMPILE_FRAME.wrap(cleanup, on_miss)


def _find(backend: Any, frame: Any, entry: Any) -> Any:
    while entry:
        guards = entry.guard_manager
        usable = guards not in _twins and _backends.get(guards, backend) == backend
        if usable and _hold_without_modes(guards, frame.f_locals):
            return _twin(entry)
        entry = entry.next
    return None


def _backend_of(callback: Any) -> Any:
    while hasattr(callback, "_torchdynamo_orig_backend"):
        callback = callback._torchdynamo_orig_backend
    return callback


def _hold_without_modes(guards: Any, variables: Any) -> bool:
    """Dynamo takes `cache_entry` away once an object that the code refers to has died."""
    if not names.MODE_COUNT():
        return False
    with names.WITHOUT_MODES():
        return guards.cache_entry is not None and bool(guards.check(variables))


def _twin(entry: Any) -> Any:
    from torch._dynamo.types import GuardedCode, wrap_guarded_code

    guards = entry.guard_manager
    twin = copy.copy(guards)
    twin.root = twin.diff_guard_root = type(guards.root)()
    twin.root.add_lambda_guard(lambda variables: _hold_without_modes(guards, variables), [])
    twin.check_verbose = guards.check_verbose
    # An entry for another object does not count towards the recompile limit.
    twin.id_matched_objs = {"": weakref.ref(guards)}
    _twins.add(twin)
    return wrap_guarded_code(
        GuardedCode(entry.code, twin, entry.compile_id, entry.trace_annotation)
    )
