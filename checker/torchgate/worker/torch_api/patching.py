"""The two ways to get between the user's code and torch. `patches.py` lists every use."""

from __future__ import annotations

import ctypes
import gc
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial, reduce, wraps
from types import FrameType
from typing import Any, TypeVar, cast

from torchgate.worker.torch_api import names, versions
from torchgate.worker.torch_api.import_hooks import after_import
from torchgate.worker.torch_api.lookup import Name

# Takes the original function, and then the arguments of the call.
Around = Callable[..., Any]
F = TypeVar("F", bound=Callable[..., Any])
_DISABLE = Name("torch:compiler.disable")
_IS_COMPILING = Name("torch:compiler.is_dynamo_compiling")
_LIBRARY = Name("torch.library:Library")
_KERNEL = Name("torch.library:get_kernel")
# Kept alive, so that no other object gets their ids.
_builtin_wrappers: list[object] = []
# The file and the name of each function that is marked with `calls_the_program`.
PASSING_ON: set[tuple[str, str]] = set()


def hidden_from_dynamo(function: Callable[..., Any]) -> Any:
    """torch.compile would otherwise trace into the function."""
    return _DISABLE(function)


def never_compiled(function: F) -> F:
    """Like `hidden_from_dynamo`, but with no wrapper, whose calls would count as the user's."""
    if not versions.SET_FRAME_STRATEGY.exists():
        return cast(F, hidden_from_dynamo(function))
    skip = names.SKIP_FRAME.value
    versions.SET_FRAME_STRATEGY(function.__code__, names.FRAME_STRATEGY(skip, skip))
    return function


def calls_the_program(function: F) -> F:
    """Marks one of torchgate's functions as such, so that the Python calls under it are counted."""
    PASSING_ON.add((function.__code__.co_filename, function.__code__.co_name))
    return function


def caller(frame: FrameType) -> str:
    """The file that has called a patched function, given the frame of what is around that."""
    while frame.f_back and (frame := frame.f_back).f_code.co_filename == __file__:
        pass
    return frame.f_code.co_filename


def define_op(schema: str, kernel: Callable[..., Any]) -> object:
    """An op of torchgate's own, for native code to call. It lasts as long as what is returned."""
    library = _LIBRARY("torchgate", "FRAGMENT")
    library.impl(library.define(schema), never_compiled(kernel), "CPU")
    return library


def wrap_cpu_kernel(cleanup: ExitStack, op: str, around: Around) -> None:
    """Unlike a `Patch`, it also gets the calls that native code makes."""
    original, library = _KERNEL(op, "CPU"), _LIBRARY("aten", "IMPL")

    def kernel(keys: Any, *arguments: Any) -> Any:
        return around(partial(original.call_boxed, keys), *arguments)

    library.impl(op, never_compiled(kernel), "CPU", with_keyset=True)
    cleanup.callback(library._destroy)


class Patch(Name):
    """An attribute that is replaced until a `cleanup` closes."""

    def wrap(self, cleanup: ExitStack, around: Around, from_dynamo: bool = False) -> None:
        """Threads may finish in any order, so a wrapper that is not outermost only steps aside.

        With `from_dynamo`, torch.compile sees only the original.
        """
        original, owner, name = self.get(), self._owner(), self.attributes[-1]
        inherited, active = name not in vars(owner), True

        @calls_the_program
        def call_original(*arguments: Any, **keywords: Any) -> Any:
            return original(*arguments, **keywords)

        call_original.__wrapped__ = original  # type: ignore[attr-defined]

        def hook(*arguments: Any, **keywords: Any) -> Any:
            if active:
                return around(call_original, *arguments, **keywords)
            return call_original(*arguments, **keywords)

        def unless_compiling(*arguments: Any, **keywords: Any) -> Any:
            return (original if is_compiling() else hook)(*arguments, **keywords)

        is_compiling = _IS_COMPILING.value if from_dynamo else bool
        wrapper = never_compiled(unless_compiling) if from_dynamo else hook

        @cleanup.callback
        def restore() -> None:
            nonlocal active
            active = False
            if vars(owner).get(name) is wrapper:
                delattr(owner, name) if inherited else self._set(owner, name, original)

        self._set(owner, name, wrapper)

    def wrap_on_import(self, cleanup: ExitStack, around: Around) -> None:
        after_import(cleanup, self.module, lambda _: self.wrap(cleanup, around))

    def wrap_if_present(self, cleanup: ExitStack, around: Around) -> None:
        """On import, for a name that only some versions have."""
        after_import(
            cleanup, self.module, lambda _: self.wrap(cleanup, around) if self.exists() else None
        )

    def wrap_class_method(self, cleanup: ExitStack, around: Around) -> None:
        """On import, and for good. `around` gets the original, and then the class."""

        def wrap(_: Any) -> None:
            original = self.get().__func__
            self.replace(
                None, classmethod(wraps(original)(lambda *a, **k: around(original, *a, **k)))
            )

        after_import(cleanup, self.module, wrap)

    def replace(self, cleanup: ExitStack | None, value: object) -> None:
        """Without a `cleanup`, for the rest of the process."""
        original, owner, name = self.get(), self._owner(), self.attributes[-1]
        if cleanup:
            cleanup.callback(self._set, owner, name, original)
        self._set(owner, name, value)

    def replace_imported_too(self, cleanup: ExitStack, value: object) -> None:
        """Also in each module that has imported it by name."""
        original, name = self.get(), self.attributes[-1]
        for module in list(sys.modules.values()):
            # Lazy modules run code on attribute access, so the namespace is read directly.
            with suppress(AttributeError):
                if (own := object.__getattribute__(module, "__dict__")).get(name) is original:
                    own[name] = value
                    cleanup.callback(own.__setitem__, name, original)

    def _set(self, owner: Any, name: str, value: object) -> None:
        setattr(owner, name, value)

    def _owner(self) -> Any:
        return reduce(getattr, self.attributes[:-1], Name(self.module).get())


def wrap_uncompiled(cleanup: ExitStack, around: Around, *patches: Patch) -> None:
    for patch in patches:
        patch.wrap(cleanup, never_compiled(around), from_dynamo=True)


class LikeBuiltin(staticmethod):  # type: ignore[type-arg]
    """As a class's attribute it does not become a method, and it is pickled and copied by name."""

    def __init__(self, function: Callable[..., Any], patch: Patch) -> None:
        super().__init__(function)
        self.__module__, self.name = patch.module, patch.attributes[-1]

    def __reduce__(self) -> str:
        return self.name


class NativeClassPatch(Patch):
    """For a method of a class that is written in C, and refuses `setattr`."""

    def _set(self, owner: Any, name: str, value: object) -> None:
        (namespace,) = gc.get_referents(vars(owner))
        namespace[name] = value
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))


class BuiltinPatch(Patch):
    """For a function that TorchScript knows by its identity, and must know the wrapper by too."""

    def wrap(self, cleanup: ExitStack, around: Around, from_dynamo: bool = False) -> None:
        op = names.SCRIPT_BUILTIN(self.get())
        super().wrap(cleanup, around, from_dynamo)
        if op:
            _builtin_wrappers.append(self.get())
            names.ADD_SCRIPT_BUILTIN(self.get(), op)


class KernelPatch(Name):
    """A kernel for one op. Unlike a dispatch mode, it sees calls from inside other kernels, and
    costs other ops nothing."""

    keys: tuple[str, ...] = ("BackendSelect",)

    def __init__(self, op: str, next_key: str = "") -> None:
        """The op then goes to its kernel for `next_key`, if it has one."""
        self.op, self.next_key = op, next_key
        overload = op if "." in op else f"{op}.default"
        super().__init__(f"torch:ops.{overload.replace('::', '.')}")
        self.arounds: list[Around] = []

    def wrap(self, cleanup: ExitStack, around: Around) -> None:
        if not self.arounds:
            self.library = _LIBRARY(self.get().namespace, "IMPL")
            for key in self.keys:
                self.library.impl(
                    self.get(), hidden_from_dynamo(self._kernel), key, with_keyset=True
                )
        self.arounds.append(around)

        @cleanup.callback
        def remove() -> None:
            self.arounds.remove(around)
            if not self.arounds:
                names.unregister(self.library)

    def around(self, call: Callable[..., Any]) -> Callable[..., Any]:
        for each in self.arounds:
            call = partial(each, call)
        return call

    def _kernel(self, keys: Any, *arguments: Any, **keywords: Any) -> Any:
        return self.around(self._original(keys))(*arguments, **keywords)

    def _original(self, keys: Any) -> Callable[..., Any]:
        below = names.KEYS_AFTER(getattr(names.DISPATCH_KEY.value, self.keys[0]))
        keys &= below
        if self.next_key and self.value.has_kernel_for_dispatch_key(
            key := names.KEY_NAMED(self.next_key)
        ):
            keys = keys.add(key)
        return partial(self.value.redispatch, keys)


class CompositePatch(KernelPatch):
    """For an op that autograd takes apart before any dispatch mode sees it."""

    keys = ("AutogradCPU",)

    def _original(self, keys: Any) -> Callable[..., Any]:
        composite = names.DISPATCH_KEY.value.CompositeImplicitAutograd
        return partial(names.kernel_caller_of(self.value), composite)
