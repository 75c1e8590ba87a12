"""Declares workloads: the `workload` decorator, and `script`."""

from __future__ import annotations

import inspect
import itertools
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from types import FrameType
from typing import Any, TypeVar, overload

from torchgate.model import scripts
from torchgate.model.chips import device_of_chip
from torchgate.model.workload import DEFAULT_PHASE_BUDGET, DEFAULT_TIMEOUT, Workload
from torchgate.worker.passes.stepping import Plan, Runner, follow

_Path = str | os.PathLike[str]
Setup = TypeVar("Setup", bound=Callable[..., Any])


@dataclass(frozen=True)
class Definition:
    workload: Workload
    run: Runner


# Keyed by the file whose import declared them, so that files can import each other.
declared: dict[str, list[Definition]] = {}


@overload
def workload(setup: Setup, /) -> Setup: ...
@overload
def workload(
    *,
    device: str | None = ...,
    name: str | None = ...,
    params: Mapping[str, Iterable[Any]] | None = ...,
    warmup: int = ...,
    steps: int = ...,
    timeout: float | None = ...,
    timing: bool = ...,
    instructions: bool = ...,
    env: Mapping[str, object] | None = ...,
    ranks: int | None = ...,
    shapes_only: bool = ...,
    virtual: str | None = ...,
    phase_budget: float = ...,
    samples: int | str | None = ...,
    writes: _Path | Iterable[_Path] = ...,
    network: str | Iterable[str] = ...,
) -> Callable[[Setup], Setup]: ...
def workload(
    setup: Any = None,
    /,
    *,
    device: str | None = None,
    name: str | None = None,
    params: Mapping[str, Iterable[Any]] | None = None,
    warmup: int = 2,
    steps: int = 8,
    timeout: float | None = None,
    timing: bool = True,
    instructions: bool = False,
    env: Mapping[str, object] | None = None,
    ranks: int | None = None,
    shapes_only: bool = False,
    virtual: str | None = None,
    phase_budget: float = DEFAULT_PHASE_BUDGET,
    samples: int | str | None = None,
    writes: _Path | Iterable[_Path] = (),
    network: str | Iterable[str] = (),
) -> Any:
    """Declare `setup(device, **params)`, which returns the step to measure.

    docs/workloads.md describes each option. The function is returned unchanged.
    """
    listed = [writes] if isinstance(writes, str | os.PathLike) else writes or ()
    paths = tuple(os.fspath(each) for each in listed)
    peers = (network,) if isinstance(network, str) else tuple(network or ())

    def declare(function: Setup) -> Setup:
        if not callable(function):
            raise TypeError('workload() takes keywords only, as in @workload(device="xla")')
        if isinstance(function, _Script):
            base = scripts.name_of(function.words) if name is None else name
        else:
            base = function.__name__ if name is None else name
        module = _importing_frame()
        for suffix, arguments in _combinations(params or {}):
            definition = Workload(
                name=base + suffix if suffix else base,
                file=module.f_code.co_filename,
                line=module.f_lineno,
                device=("cpu" if virtual is None else device_of_chip(virtual))
                if device is None
                else device,
                warmup=warmup,
                steps=steps,
                timeout=DEFAULT_TIMEOUT if timeout is None else timeout,
                timing=bool(timing) and not shapes_only and virtual is None,
                instructions=bool(instructions),
                env={key: str(value) for key, value in (env or {}).items()},
                ranks=ranks,
                shapes_only=bool(shapes_only),
                virtual=virtual,
                phase_budget=phase_budget,
                samples=samples,
                writes=paths,
                network=peers,
            )
            if isinstance(function, _Script):
                line = scripts.options_of(function(**arguments), definition.env)
                definition = replace(definition, **line, **function.options)
            run = partial(_run, function, arguments)
            declared.setdefault(definition.file, []).append(Definition(definition, run))
        return function

    return declare if setup is None else declare(setup)


def script(
    command: str | Sequence[str],
    /,
    *,
    step: str | None = None,
    loop: int | None = None,
    **options: Any,
) -> None:
    """Declare a script by its launch line, with any of `workload`'s options.

    A step ends at each optimizer step, or else at each call of `step`, "package.module:function".
    `loop` picks one of several training loops.
    """
    if unknown := options.keys() - inspect.signature(workload).parameters.keys():
        raise TypeError(f"script() has no option {min(unknown)!r}")
    workload(**options)(_Script(scripts.words_of(command), {"step": step or "", "loop": loop}))


@dataclass(frozen=True)
class _Script:
    words: tuple[str, ...]
    options: dict[str, Any]

    def __call__(self, /, **params: Any) -> tuple[str, ...]:
        """Each parameter fills its `{name}` in the command, or else is added as an option."""
        words = self.words
        for name, value in params.items():
            filled = tuple(word.replace(f"{{{name}}}", str(value)) for word in words)
            words = (*words, f"--{name}={value}") if filled == words else filled
        return words


def _run(setup: Callable[..., Any], arguments: dict[str, Any], device: Any, plan: Plan[Any]) -> Any:
    parameters = list(inspect.signature(setup).parameters.values())
    first = parameters[0] if parameters else None
    by_position = first and first.kind not in (first.KEYWORD_ONLY, first.VAR_KEYWORD)
    named = any(each.name == "device" for each in parameters[bool(by_position) :])
    if named and "device" not in arguments:
        step = setup(device=device, **arguments)
    elif first and by_position and first.name not in arguments:
        step = setup(device, **arguments)
    else:
        step = setup(**arguments)
    if not callable(step):
        raise TypeError(f"a workload must return its step function, not {type(step).__name__}")
    return follow(plan, step)


def _importing_frame() -> FrameType:
    frame = sys._getframe()
    while frame.f_code.co_name != "<module>" and frame.f_back is not None:
        frame = frame.f_back
    return frame


def _combinations(params: Mapping[str, Iterable[Any]]) -> Iterable[tuple[str, dict[str, Any]]]:
    if not isinstance(params, Mapping):
        raise TypeError('params maps each argument to its values, as in {"batch": [1, 8]}')
    axes = []
    for key, values in params.items():
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise TypeError(f"params[{key!r}] must be a list of values, not {values!r}")
        axes.append([(key, _label(value, n), value) for n, value in enumerate(values)])
        if not axes[-1]:
            raise ValueError(f"params[{key!r}] has no values")
    for chosen in itertools.product(*axes):
        labels = ",".join(f"{key}={label}" for key, label, _ in chosen)
        yield f"[{labels}]" if labels else "", {key: value for key, _, value in chosen}


def _label(value: object, position: int) -> str:
    """A name for a parameter that is the same in every process."""
    if isinstance(value, tuple | list):
        return "x".join(_label(part, position) for part in value)
    text = str(getattr(value, "__name__", value)).removeprefix("torch.")
    stable = text.isprintable() and " at 0x" not in text and "<" not in text and len(text) <= 60
    return text if stable and not text.startswith("tensor(") else str(position)
