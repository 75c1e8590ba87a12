"""What earlier releases would have measured, so that their baselines are judged as they were.

Revision 1 is that of release 1d7f90c, and revision 2 that of 529b215. These probes repeat those
releases' mistakes on purpose. Their tables of op names are the `FIRST_` ones in torch_api.
"""

from __future__ import annotations

import linecache
import re
import threading
import weakref
from collections import Counter, defaultdict
from typing import Any, ClassVar

import torch

from torchgate.model.counts import Reading
from torchgate.model.fields import Number
from torchgate.worker.probes.common.dispatch import Dispatch
from torchgate.worker.probes.common.flops import Flops, part_of
from torchgate.worker.probes.common.op_counts import OpCounts
from torchgate.worker.probes.eager.host_reads import ONE_HOT
from torchgate.worker.probes.eager.host_syncs import HostSyncs, is_sized_by_values, masks_of
from torchgate.worker.probes.eager.host_tensors import HostTensors, Source, caller
from torchgate.worker.probes.eager.storages import Storages
from torchgate.worker.probes.events import HostRead, Op, Save, SubclassOp, Transfer
from torchgate.worker.probes.probe import Measured, Probe
from torchgate.worker.torch_api import flop_formulas, ops, optimizers
from torchgate.worker.torch_api.tensors import storage_of

# Revision 2 looked for these words in the source line.
_CHECKS_ON_CPU = re.compile(r"one_hot|quantile")


def _seen_first(op: Op) -> bool:
    """Revision 1 took an op on a subclass whole, and saw neither other threads nor aliases."""
    return not (op.in_other_thread or op.inside_subclass or op.aliased)


class _Earlier(Probe):
    def start(self) -> None:
        self.totals: dict[str, Counter[str]] = defaultdict(Counter)

    def per_step(self, steps: int) -> Measured:
        return Measured(
            earlier={
                revision: {name: total / steps for name, total in own.items()}
                for revision, own in self.totals.items()
            }
        )


class EarlierOpCounts(_Earlier):
    name = "earlier_op_counts"
    needs = (OpCounts,)

    def start(self) -> None:
        super().start()
        self.today = self.observer.probe(OpCounts)
        self.totals["1"].update(dict.fromkeys(self.today.figures, 0))

    def after_op(self, op: Op) -> None:
        if _seen_first(op) and (figure := self.today.figure_of(op)):
            self.totals["1"][figure] += 1

    after_subclass_op = after_op

    def finish(self, steps: int) -> Measured:
        return self.per_step(steps)


class EarlierFlops(_Earlier):
    """Both revisions had fewer formulas, and counted a fused layer's nested input as nothing."""

    name = "earlier_flops"
    needs = (Flops,)

    def start(self) -> None:
        super().start()
        self.totals |= {"1": Counter(flops=0), "2": Counter(flops=0)}

    def after_op(self, op: Op) -> None:
        self._add(op, "12" if _seen_first(op) else "2")

    def after_subclass_op(self, op: SubclassOp) -> None:
        self._add(op, "1" if _seen_first(op) else "")

    def finish(self, steps: int) -> Measured:
        return self.per_step(steps)

    def _add(self, op: Op, revisions: str) -> None:
        if not (revisions and self.observer.step.steady and op.touches(self.observer.device)):
            return
        if formula := flop_formulas.FIRST_FORMULAS.get(op.name):
            flops = 0 if op.inputs[0].is_nested else int(formula(op))
        else:
            flops = flop_formulas.by_torchs_formula(op) or 0
        for revision in revisions if flops else ():
            self.totals[revision].update({"flops": flops, part_of(op): flops})


class EarlierTracedFlops(EarlierFlops):
    def finish(self, steps: int) -> Measured:
        return Measured(earlier={"1": {"traced_flops": self.totals["2"]["flops"] / steps}})


class EarlierMemory(Probe):
    """Revision 1 ran with torch.compile off, and took each plain tensor's size once."""

    name = "earlier_memory"
    needs = (Storages,)

    def start(self) -> None:
        self.storages = self.observer.probe(Storages)
        self.sizes: dict[int, tuple[int, Any]] = {}
        self.live = self.peak = 0

    def start_steady(self) -> None:
        self.peak = self.live

    def after_op(self, op: Op) -> None:
        for tensor in op.outputs if _seen_first(op) else ():
            plain = type(tensor) in (torch.Tensor, torch.nn.Parameter)
            if plain and (held := self.storages.of(tensor)):
                self._hold(storage_of(tensor), held.size)
        if self.observer.step.steady:
            self.peak = max(self.peak, self.live)

    after_subclass_op = after_op

    def finish(self, steps: int) -> Measured:
        return Measured(earlier={"1": {"peak_memory": self.peak}})

    def _hold(self, storage: Any, size: int) -> None:
        if (key := id(storage)) not in self.sizes:
            self.sizes[key] = size, weakref.ref(storage, lambda _: self._free(key))
            self.live += size

    def _free(self, key: int) -> None:
        self.live -= self.sizes.pop(key)[0]


class EarlierSyncs(_Earlier):
    """Both revisions ignored every read in torch.optim, and any masked assignment of one value.

    Revision 1 also missed `torch.save`, reads inside an op, and a read whose tensor had reused a
    copy's id. It took no tensor to be on the host.
    """

    name = "earlier_syncs"
    needs: ClassVar[tuple[type[Probe], ...]] = (HostSyncs,)

    def start(self) -> None:
        super().start()
        self.today = self.observer.probe(HostSyncs)
        self.totals |= {
            "1": Counter(dict.fromkeys(self.today.figures, 0)),
            "2": Counter(host_syncs=0),
        }
        self.whole_steps: dict[str, dict[str, Number]] = {}
        # For each thread whose last read was a `.cpu()`: that tensor's id, and its storage.
        self.copies: dict[int, tuple[int, Any]] = {}

    def on_host_read(self, read: HostRead) -> None:
        if self.observer.device != "cpu" or read.method == ONE_HOT or not self.today.counting:
            return
        tensor, copy = read.tensor, self.copies.pop(threading.get_ident(), None)
        if read.method == "Tensor.cpu":
            owner = tensor.untyped_storage() if tensor.layout == torch.strided else tensor
            copy, self.copies[threading.get_ident()] = None, (id(tensor), weakref.ref(owner))
        if not (read.of_a_copy or optimizers.is_inside(read.caller)):
            mistaken = copy is not None and (copy[0] == id(tensor) or copy[1]() is None)
            host = self.observer.find(HostTensors)
            recorded = host and self.observer.in_users_program and host.is_read_on_host(read)
            self._add(not mistaken, not (recorded or self._were_on_host([tensor])))

    def on_save(self, save: Save) -> None:
        host = self.observer.find(HostTensors)
        self._add(False, not (host and self._was_host(host.source_of(save.storage))))

    def on_transfer(self, transfer: Transfer) -> None:
        if self.today.counting and (transfer.op is None or _seen_first(transfer.op)):
            self.totals["1"].update(transfer.amounts)
        for _ in range(transfer.amounts.get("host_syncs", 0)):
            self._add(False, True)

    def after_op(self, op: Op) -> None:
        if self._is_counted(op):
            sized = self._is_sized(op)
            read = masks_of(op) if op.name in ops.INDEXING else op.inputs
            waits = (sized or self._read_inside(op)) and not self._were_on_host(read)
            self._add(sized and _seen_first(op), waits)

    def after_subclass_op(self, op: SubclassOp) -> None:
        self._add(self._is_counted(op) and self._is_sized(op) and _seen_first(op), False)

    def read(self, reading: Reading) -> None:
        self.whole_steps = {revision: dict(own) for revision, own in self.totals.items()}

    def finish(self, steps: int) -> Measured:
        return Measured(earlier=self.whole_steps)

    def _add(self, first: bool, second: bool) -> None:
        if self.today.counting:
            self.totals["1"]["host_syncs"] += first
            self.totals["2"]["host_syncs"] += second

    def _is_counted(self, op: Op) -> bool:
        watched = self.today.counting and self.observer.find(Dispatch) is not None
        copies = self.observer.device != "cpu" and op.name in ops.COPIES
        return (
            watched
            and op.touches(self.observer.device)
            and not (self.today.thread.reading or copies)
        )

    def _is_sized(self, op: Op) -> bool:
        if op.name in ops.INDEXING:
            return bool(masks_of(op)) and (op.name == ops.INDEX or op.args[2].numel() > 1)
        return (
            self.observer.device != "cpu" if op.name == ops.SCALAR_READ else is_sized_by_values(op)
        )

    def _read_inside(self, op: Op) -> bool:
        if op.name != ops.SCALAR_READ:
            read = not all(map(self._was_host, self.today.thread.kernel_reads))
            return read and not ops.FIRST_READS_ON_CPU_ONLY.search(op.name)
        frame = caller()
        line = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
        return not (optimizers.is_inside(frame) or _CHECKS_ON_CPU.search(line))

    def _were_on_host(self, read: list[Any]) -> bool:
        host = self.observer.find(HostTensors)
        return host is not None and all(self._was_host(host.source(each)) for each in read)

    def _was_host(self, source: Source | None) -> bool:
        """Revision 2 knew of batches only if one was moved just as the loader gave it."""
        if source in (Source.BATCH, Source.COMPUTED_FROM_BATCH):
            return Source.BATCH in self.observer.probe(HostTensors).moved
        return source is Source.MADE
