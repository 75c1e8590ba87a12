"""The events that a step is turned into. The observer hands them to the probes."""

from __future__ import annotations

from dataclasses import dataclass, field
from types import FrameType
from typing import Any, ClassVar

from torchgate.trace import op_names
from torchgate.trace.stacks import Stack
from torchgate.worker.lines.places import Place
from torchgate.worker.torch_api import ops


@dataclass(slots=True)
class Event:
    """A probe reads one kind by having the method that `hook` names."""

    hook: ClassVar[str]
    # The user's lines that were running, innermost first.
    stack: Stack


@dataclass(slots=True)
class Op(Event):
    """An op that has run on plain tensors."""

    hook = "after_op"
    func: Any
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    inputs: list[Any]
    outputs: list[Any]
    result: Any
    place: Place = field(default_factory=Place)
    backward: bool = False
    in_other_thread: bool = False
    # The types of its tensors' devices, once a probe has asked.
    devices: set[str] | None = field(default=None, init=False)

    @property
    def is_free(self) -> bool:
        return self.name.startswith(op_names.FREE)

    @property
    def is_view(self) -> bool:
        return ops.is_view(self.func) or self.name == op_names.UNMARKED_VIEW

    @property
    def does_work(self) -> bool:
        return ops.does_work(self.func, self.name)

    @property
    def fresh(self) -> list[Any]:
        """Its outputs, without those that it changed in place."""
        given = set(map(id, self.inputs))
        return [each for each in self.outputs if id(each) not in given]

    def touches(self, device: str) -> bool:
        if self.devices is None:
            own = {tensor.device for tensor in (*self.outputs, *self.inputs)}
            self.devices = {each.type for each in own}
        return device in self.devices


@dataclass(slots=True)
class Batch(Event):
    """A DataLoader's worker has handed these tensors over. No op of this process made them."""

    hook = "on_batch"
    tensors: list[Any]


@dataclass(slots=True)
class HostRead(Event):
    """Python is about to read a tensor, as with `.item()`."""

    hook = "on_host_read"
    method: str
    tensor: Any
    caller: FrameType
    # Whether it reads what the last `.cpu()` gave, which on cpu is the same tensor.
    of_a_copy: bool


@dataclass(slots=True)
class Save(Event):
    """`torch.save` writes a storage."""

    hook = "on_save"
    storage: Any
