"""Applies fixes in this process, as the edits that are printed for them would."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from torchgate.model.fixes import AT, WORKERS, Fix, Setting, for_device
from torchgate.model.snapshot import Location
from torchgate.model.workload import Workload
from torchgate.worker.lines import frames
from torchgate.worker.torch_api import interposing, patches
from torchgate.worker.torch_api.patching import calls_the_program

Original = Callable[..., Any]
# By fix: each edit, and the user's lines that it concerns.
_edits: dict[str, dict[tuple[str, Any], None]] = {}


def edits() -> dict[str, tuple[Location, ...]]:
    """Each line has its edit as the note."""
    return {
        name: tuple(
            replace(frames.location(at) if at else Location("", 0), note=edit) for edit, at in own
        )
        for name, own in _edits.items()
    }


def apply(workload: Workload, cleanup: ExitStack) -> None:
    _edits.clear()
    applied = [_Applied(for_device(workload.device)[name], cleanup) for name in workload.fixes]
    for each in applied:
        for setting in each.fix.settings:
            values = {k: workload.workers if v == WORKERS else v for k, v in setting.values.items()}
            for function in setting.functions:
                around = partial(each.set, setting._replace(values=values))
                interposing.wrap_with_signature(cleanup, function, around)
        if each.fix.uploads and workload.device == "xla":
            patches.START_LOADER.wrap(cleanup, each.start_loader)
        elif each.fix.uploads:
            for name, patch in patches.UPLOADING_METHODS.items():
                patch.wrap(cleanup, partial(each.upload, name), from_dynamo=True)
    if at_calls := [each for each in applied if each.fix.statement or each.fix.context]:
        interposing.at_outermost_calls(cleanup, partial(_call_model, at_calls, {}))


@calls_the_program
def _call_model(applied: list[_Applied], seen: dict[int, bool], model: Any, call: Original) -> Any:
    """`seen` tells models from their parts and from modules without weights, such as a loss."""
    if is_first := id(model) not in seen:
        seen |= {id(each): False for each in model.modules() if id(each) not in seen}
        seen[id(model)] = next(model.parameters(), None) is not None
    with ExitStack() as ended:
        for each in applied if seen[id(model)] else ():
            each.before_call(model, is_first, ended)
        return call()


class _Applied:
    def __init__(self, fix: Fix, cleanup: ExitStack) -> None:
        self.fix, self.is_done_by_trainer, self.is_open = fix, False, False
        self.context = cleanup.enter_context(ExitStack())
        if fix.context and fix.until == "step":
            cleanup.callback(register_optimizer_step_post_hook(lambda *_: self.close()).remove)
        elif fix.context:
            patches.BACKWARD.wrap(cleanup, self._backward)

    def close(self) -> None:
        self.is_open = False
        self.context.close()

    @calls_the_program
    def _backward(self, backward: Original, *arguments: Any, **keywords: Any) -> Any:
        self.close()
        return backward(*arguments, **keywords)

    def note(self, edit: str) -> None:
        at = next(iter(frames.user_stack(sys._getframe())), None)
        _edits.setdefault(self.fix.name, {})[edit, at] = None

    @calls_the_program
    def set(self, setting: Setting, original: Original, *arguments: Any, **keywords: Any) -> Any:
        """A method without such parameters finds the values as its object's fields."""
        if self.is_done_by_trainer and not setting.is_trainer:
            return original(*arguments, **keywords)
        self.is_done_by_trainer |= setting.is_trainer
        bound = inspect.signature(original).bind(*arguments, **keywords)
        are_fields = len(bound.signature.parameters) == 1
        defaults = {name: each.default for name, each in bound.signature.parameters.items()}
        given = vars(arguments[0]) if are_fields else bound.arguments
        new = {
            k: v for k, v in setting.values.items() if _changes(given.get(k, defaults.get(k)), v)
        }
        if "fused" in new and given.get("foreach") is not None:
            new["foreach"] = None
        if said := ", ".join(f"{name}={value!r}" for name, value in new.items()):
            is_stream = isinstance(given.get("dataset"), torch.utils.data.IterableDataset)
            if is_stream and "num_workers" in new:
                said += ", and have each worker yield only its own part of the data set"
            self.note(f"Give {setting.label}{AT} {said}")
        given |= new
        if "num_workers" in new:
            given["prefetch_factor"] = given["prefetch_factor"] or 2
        return original(*bound.args, **bound.kwargs)

    def before_call(self, model: Any, is_first: bool, ended: ExitStack) -> None:
        fix, own = self.fix, {"torch_xla": sys.modules.get("torch_xla"), "torch": torch}
        if self.is_done_by_trainer:
            return
        if fix.statement and is_first:
            is_built_in = type(model).__module__.startswith("torch.nn.modules")
            exec(
                statement := fix.for_built_in * is_built_in or fix.statement, own | {"model": model}
            )
            whose = f", where model is the {type(model).__name__} that is called{AT}"
            self.note(f"Before the loop, run `{statement}`{whose * ('model' in statement)}")
        if fix.context and not self.is_open:
            self.is_open = torch.is_grad_enabled()
            (self.context if self.is_open else ended).enter_context(eval(fix.context, own))
            until = {"backward": " and the loss", "step": " and the rest of the step"}[fix.until]
            self.note(f"Put the model's call{AT}{until * self.is_open} under `with {fix.context}:`")

    def upload(self, name: str, move: Original, tensor: Any, *rest: Any, **keywords: Any) -> Any:
        goal = [*rest[:1], keywords.get("device")]
        is_upload = name == "cuda" or any(map(_is_a_gpu, goal))
        if not (is_upload and tensor.is_cpu and _is_called_by_the_user()) or tensor.requires_grad:
            return move(tensor, *rest, **keywords)
        is_pinned, given = tensor.is_pinned(), any(isinstance(each, bool) for each in rest)
        if not (given or (is_pinned and keywords.get("non_blocking"))):
            self.note(
                f"Upload{AT} with {'.pin_memory()' * (not is_pinned)}.{name}(…, non_blocking=True)"
            )
            keywords["non_blocking"] = True
        return move(tensor if is_pinned or given else tensor.pin_memory(), *rest, **keywords)

    def start_loader(self, start: Original, loader: Any) -> Any:
        if not _is_called_by_the_user():
            return start(loader)
        from torch_xla import device
        from torch_xla.distributed.parallel_loader import MpDeviceLoader

        self.note(f"Loop{AT} over `MpDeviceLoader(loader, torch_xla.device())`")
        return iter(MpDeviceLoader(loader, device()))


def _changes(old: Any, new: Any) -> bool:
    """A number is only ever raised, and a whole configuration of the user's is left alone."""
    if type(new) is int:
        return (old or 0) < new
    return not old if isinstance(new, dict) else bool(old != new)


def _is_a_gpu(goal: object) -> bool:
    return type(goal) is int or (isinstance(goal, str | torch.device) and "cuda" in str(goal))


def _is_called_by_the_user() -> bool:
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(frames.OWN):
        frame = frame.f_back
    return frames.is_user(frame.f_code.co_filename)
