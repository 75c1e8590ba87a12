"""Host syncs and host-device copies on an eager device.

On cpu nothing waits, so a sync there is a call that would wait on an accelerator.
"""

from __future__ import annotations

import linecache
import os
import re
import sys
import threading
import weakref
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import Any

import torch

from torchgate.model.counts import Reading
from torchgate.model.fields import Number
from torchgate.worker.lines import frames
from torchgate.worker.lines.frames import Stack
from torchgate.worker.lines.line_costs import Naming
from torchgate.worker.probes.common.dispatch import Dispatch
from torchgate.worker.probes.eager.host_tensors import HostTensors, caller
from torchgate.worker.probes.op import Op, size, tensors
from torchgate.worker.probes.probe import Measured, Probe, Step
from torchgate.worker.torch_api.patching import intercept, wrap

_READING_METHODS = (
    *("item", "tolist", "numpy", "cpu"),
    *("__bool__", "__float__", "__int__", "__index__", "__repr__", "__format__"),
)
_COPIES = ("aten::_to_copy", "aten::copy_")
# Optimizers keep their step count in a host tensor on every device.
_OPTIMIZERS = os.path.join(os.path.dirname(torch.__file__), "optim")
_SCALAR_READ = "aten::_local_scalar_dense"
_INDEXING = ("aten::index", "aten::index_put", "aten::index_put_")
# These read a value on cpu, where that is free, and do without on an accelerator.
_CPU_KERNEL_READS = re.compile(
    r"::(_fused_|_foreach_|_amp_|_assert_async|fill|_?index_put|multinomial|_?embedding_bag)"
)
# So do these, whose reads arrive without the op's name.
_CPU_CHECKS = re.compile(r"one_hot|quantile")


@dataclass(frozen=True)
class _Copied:
    """A tensor on which `.cpu()` was called."""

    tensor: weakref.ref[Any]
    version: int
    id: int
    storage: weakref.ref[Any]

    def may_have_had_the_id_of(self, other: Any) -> bool:
        return id(other) == self.id or self.storage() is None


class _Thread(threading.local):
    # Inside a reading method, whose own ops and calls are no further syncs.
    reading = False
    # The last read, if that was a `.cpu()`.
    copied: _Copied | None = None
    # Whether the op that is running has read a value inside its kernel.
    kernel_read = False


class HostSyncs(Probe):
    """Revision 1 missed other threads' ops, reads inside an op, and a read whose tensor reused a
    copy's id. On cpu it missed `torch.save`, and counted the reads of host tensors too."""

    name = "host_syncs"
    figures = {"host_syncs": 2}
    needs = (Dispatch,)

    def start(self) -> None:
        self.thread = _Thread()
        self.counting = False
        self.totals: Counter[str] = Counter(dict.fromkeys(self.figures, 0))
        self.first_method: Counter[str] = self.totals.copy()
        self.earlier: dict[str, Number] = {}
        self.hooked = False

    def begin(self, step: Step) -> None:
        if self.hooked:
            return
        self.hooked = True
        for name in _READING_METHODS:
            hook = partial(self._read, name)
            wrap(self.cleanup, torch.Tensor, name, hook, self.watch.in_users_program)
        if self.watch.device == "cpu":
            wrap(self.cleanup, torch.serialization, "location_tag", self._save)
        if self.watch.find(Dispatch):
            intercept(self.cleanup, torch.ops.aten._local_scalar_dense.default, self._read_inside)

    def start_steady(self) -> None:
        self.counting = True

    def before_op(self) -> None:
        self.thread.kernel_read = False

    def after_op(self, op: Op) -> None:
        if self._is_counted(op) and self.watch.find(Dispatch):
            sized = self._sized_by_values(op)
            today = (sized or self._reads_inside(op)) and not self._is_on_host(op)
            first = sized and not op.newly_seen
            if today or first:
                self._add(op.stack, op.name, first, today, host_syncs=1)

    def after_wrapper_op(self, op: Op) -> None:
        if self._is_counted(op) and self._sized_by_values(op):
            self._add(op.stack, op.name, not op.newly_seen, False, host_syncs=1)

    def read(self, reading: Reading) -> None:
        if self.counting:
            reading.counts.update(self.totals)
            self.earlier = dict(self.first_method)

    def finish(self, steps: int) -> Measured:
        self.counting = False
        return Measured(earlier={"1": self.earlier})

    def _is_counted(self, op: Op) -> bool:
        return self.counting and not self.thread.reading and op.touches(self.watch.device)

    def _sized_by_values(self, op: Op) -> bool:
        """Whether the host needs the op's values, to return them or to size its result."""
        tags = getattr(op.func, "tags", ())
        if op.name in _INDEXING:
            return bool(_masks(op)) and (op.name == "aten::index" or op.args[2].numel() > 1)
        if op.name == _SCALAR_READ:
            return self.watch.device != "cpu"
        if op.kwargs.get("output_size") is not None:
            return False
        return torch.Tag.dynamic_output_shape in tags or torch.Tag.data_dependent_output in tags

    def _reads_inside(self, op: Op) -> bool:
        """Indexing by a 0-dim tensor does, and so does a kernel that checks its input."""
        if op.name != _SCALAR_READ:
            return self.thread.kernel_read and not _CPU_KERNEL_READS.search(op.name)
        frame = caller()
        line = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
        return not (frame.f_code.co_filename.startswith(_OPTIMIZERS) or _CPU_CHECKS.search(line))

    def _is_on_host(self, op: Op) -> bool:
        host = self.watch.find(HostTensors)
        read = _masks(op) if op.name in _INDEXING else op.inputs
        return host is not None and all(map(host.holds, read))

    def _read_inside(self, read: Callable[..., Any], tensor: Any) -> Any:
        host = self.watch.find(HostTensors)
        if tensor.device.type == self.watch.device and not (host and host.holds(tensor)):
            self.thread.kernel_read = True
        return read(tensor)

    def _save(self, locate: Callable[[Any], str], storage: Any) -> str:
        """`torch.save` asks where each storage is, and on an accelerator then downloads it."""
        host = self.watch.find(HostTensors)
        place = locate(storage)
        if self.counting and place == "cpu" and not (host and host.holds_storage(storage)):
            self._add(frames.user_stack(caller()), "torch.save", False, True, host_syncs=1)
        return place

    def _read(
        self, name: str, method: Callable[..., Any], tensor: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if self.thread.reading or tensor.device.type != self.watch.device:
            return method(tensor, *args, **kwargs)
        self.watch.attempt(self, self._count_read, name, tensor, caller())
        self.thread.reading = True
        try:
            return method(tensor, *args, **kwargs)
        finally:
            self.thread.reading = False

    def _count_read(self, name: str, tensor: Any, frame: FrameType) -> None:
        """On cpu, x.cpu() is x, and reading that copy while it is unchanged is no second sync."""
        host = self.watch.find(HostTensors)
        on_host = host is not None and host.is_read_on_host(tensor, frame)
        if not self.counting:
            return
        version = 0 if tensor.is_inference() else tensor._version
        copied, self.thread.copied = self.thread.copied, None
        if name == "cpu":
            owner = tensor.untyped_storage() if tensor.layout == torch.strided else tensor
            copied = None
            self.thread.copied = _Copied(
                weakref.ref(tensor), version, id(tensor), weakref.ref(owner)
            )
        if copied and copied.tensor() is tensor and copied.version == version:
            return
        if not frame.f_code.co_filename.startswith(_OPTIMIZERS):
            first = not (copied and copied.may_have_had_the_id_of(tensor))
            self._add(frames.user_stack(frame), f"Tensor.{name}", first, not on_host, host_syncs=1)

    def _add(self, stack: Stack, op: str, first: bool, today: bool, **figures: int) -> None:
        """`first` and `today` say which methods count it."""
        for figure, amount in figures.items():
            self.totals[figure] += amount * today
            self.first_method[figure] += amount * first
            self.watch.lines.add(stack, figure, int(amount * today))
        if today:
            self.watch.lines.name(stack, op, Naming.SYNC)


class SyncsAndCopies(HostSyncs):
    """For a device with memory of its own."""

    figures = dict.fromkeys(
        ("host_syncs", "transfers_to_device", "bytes_to_device", "bytes_from_device"), 2
    )

    def start_steady(self) -> None:
        super().start_steady()
        # These copy to the device below the dispatcher's view. Dynamo knows them by identity.
        for name in () if self.watch.in_users_program else ("tensor", "as_tensor"):
            wrap(self.cleanup, torch, name, self._construct)

    def after_op(self, op: Op) -> None:
        if op.name not in _COPIES:
            super().after_op(op)
        elif self.counting and op.touches(self.watch.device):
            self._copy(op)

    def _count_read(self, name: str, tensor: Any, frame: FrameType) -> None:
        if self.counting:
            stack, op = frames.user_stack(frame), f"Tensor.{name}"
            self._add(stack, op, True, True, host_syncs=1, bytes_from_device=size(tensor))

    def _copy(self, op: Op) -> None:
        source, result = op.args[op.name == "aten::copy_"], op.result
        if not isinstance(source, torch.Tensor) or source.device.type == result.device.type:
            return
        add = partial(self._add, op.stack, op.name, not op.newly_seen, True)
        if result.device.type == self.watch.device:
            add(transfers_to_device=1, bytes_to_device=size(result))
        elif not self.thread.reading:
            waits = not (op.kwargs.get("non_blocking") or any(op.args[2:3]))
            add(host_syncs=waits, bytes_from_device=size(source))

    def _construct(self, construct: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        before = self.totals["transfers_to_device"]
        result = construct(*args, **kwargs)
        from_host = not tensors(args[:1]) and result.device.type == self.watch.device
        if self.counting and from_host and self.totals["transfers_to_device"] == before:
            stack = frames.user_stack(sys._getframe())
            self._add(
                stack,
                "torch.tensor",
                True,
                True,
                transfers_to_device=1,
                bytes_to_device=size(result),
            )
        return result


def _masks(op: Op) -> list[Any]:
    return [index for index in tensors(op.args[1]) if index.dtype in (torch.bool, torch.uint8)]
