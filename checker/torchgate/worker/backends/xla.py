"""torch_xla: lazy tensors, on the platform that PJRT_DEVICE names."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch

from torchgate.model.messages import Hints, Pass
from torchgate.trace import op_names
from torchgate.virtual.xla import settings
from torchgate.worker.backends.backend import Backend
from torchgate.worker.backends.rank import Rank
from torchgate.worker.errors import UserError
from torchgate.worker.lines.frames import is_main_thread
from torchgate.worker.probes.common.batches import Batches
from torchgate.worker.probes.common.compile_calls import CompileCalls
from torchgate.worker.probes.common.debug_switches import DebugSwitches
from torchgate.worker.probes.common.dispatch import LazyDispatch
from torchgate.worker.probes.common.dynamo import DynamoSignals
from torchgate.worker.probes.common.op_recorder import OpRecorder
from torchgate.worker.probes.common.origins import LazyOrigins
from torchgate.worker.probes.common.python_calls import PythonCalls
from torchgate.worker.probes.common.recorder import Recorder
from torchgate.worker.probes.common.slow_warnings import SlowWarnings
from torchgate.worker.probes.probe import Probe
from torchgate.worker.probes.xla.counter_lines import BlockLines, CounterLines, RecordedLines
from torchgate.worker.probes.xla.graph_costs import CompiledCosts, GraphCosts
from torchgate.worker.probes.xla.graphs import Graphs, dump_compiled
from torchgate.worker.probes.xla.recompiles import Recompiles
from torchgate.worker.probes.xla.xla_counters import LeanCounters, PhaseCounters, XlaCounters
from torchgate.worker.process import frameworks
from torchgate.worker.simulate.tpu import host
from torchgate.worker.torch_api import names, patches, xla_loaders

_INSTALL = "Install a matching pair: pip install torch==2.9.0 torch_xla==2.9.0"


class Xla(Backend):
    def __init__(self, type: str) -> None:
        import torch_xla
        import torch_xla.core.xla_model as xm

        def sync() -> None:
            torch_xla.sync(wait=True)
            # A compiled function's graph may still be running although nothing is pending.
            xm.wait_device_ops()

        super().__init__(type)
        self.handle = torch.device("xla", 0)
        self.sync = sync
        self.xm = xm
        self.runtime: Any = importlib.import_module("torch_xla.runtime")

    @classmethod
    def preload(cls) -> None:
        frameworks.load("torch_xla", _INSTALL)
        patches.XLA_CACHE.replace(None, lambda *_, **__: None)
        if settings.is_virtual():
            host.install()

    @classmethod
    def imported(cls) -> bool:
        return "torch_xla" in sys.modules

    @classmethod
    def started(cls) -> bool:
        return cls.imported() and names.XLA_IS_RUNNING()

    @property
    def platform(self) -> str:
        return str(self.runtime.device_type())

    def identity(self) -> tuple[str, int]:
        # SPMD's virtual device has no kind.
        named = self.platform != "CPU" and not self.runtime.is_spmd()
        kind = self.xm.xla_device_kind() if named else self.platform
        return kind, self.runtime.global_runtime_device_count()

    def rank(self) -> Rank:
        runtime = self.runtime
        if runtime.is_spmd():
            if runtime.process_count() > 1:
                return Rank(runtime.process_index(), runtime.process_count())
        elif (count := names.XLA_REPLICAS()) > 1:
            threads = 1 if is_main_thread() else runtime.addressable_runtime_device_count()
            # runtime.global_ordinal() caches one value for all of a process's threads.
            return Rank(names.XLA_ORDINAL(), count, threads)
        return super().rank()

    def wait(self) -> None:
        self.xm.wait_device_ops()

    def leave_syncs_to_the_script(self) -> None:
        def wait() -> None:
            xla_loaders.wait_until_full()
            self.xm.wait_device_ops()

        self.sync = wait

    def after_each_sync(self, cleanup: ExitStack, action: Callable[[], None]) -> bool:
        def sync(original: Callable[..., None], *arguments: Any, **keywords: Any) -> None:
            original(*arguments, **keywords)
            action()

        patches.XLA_SYNC.wrap(cleanup, sync)
        return True

    def work_so_far(self) -> object:
        """A loader's threads make tensors too, so only the ops are counted."""
        lowered = (name for name in names.XLA_COUNTER_NAMES() if name.startswith("xla::"))
        return sum(map(names.XLA_COUNTER_VALUE.value, set(lowered) - op_names.XLA_UPLOADING))

    def prepare(self, purpose: Pass, scratch: str) -> None:
        super().prepare(purpose, scratch)
        if purpose is not Pass.COUNT:
            self.dump_graphs(scratch)

    def dump_graphs(self, scratch: str) -> None:
        dump_compiled(scratch)
        patches.XLA_GRAPH_NAME.replace(None, lambda name: None)

    def trace_passes(self, hints: Hints) -> Sequence[Pass]:
        return [Pass.GRAPHS, Pass.TRACE] if hints.compiled else [Pass.TRACE]

    def probes(self, purpose: Pass, hints: Hints) -> Sequence[type[Probe]]:
        if purpose is Pass.COUNT:
            return [Recorder, XlaCounters, DynamoSignals, PythonCalls]
        if purpose is Pass.GRAPHS:
            return [Recorder, Graphs, GraphCosts, CompiledCosts]
        if purpose is Pass.TRACE:
            return [
                *(Recorder, Graphs, PhaseCounters),
                *(() if hints.compiled else (GraphCosts, CompiledCosts)),
                *[CounterLines] * bool(hints.moved),
                *(LazyDispatch, LazyOrigins, Recompiles, OpRecorder, CompileCalls),
                *(SlowWarnings, DebugSwitches, Batches),
            ]
        if purpose is Pass.RECORD:
            return [LeanCounters, DynamoSignals, RecordedLines]
        return [XlaCounters, DynamoSignals, BlockLines]

    @classmethod
    def cannot_open(cls, device: str, cause: str) -> UserError:
        if (platform := os.environ.get("PJRT_DEVICE", "")) != "TPU":
            return super().cannot_open(platform or device, cause)
        return UserError(
            f"PJRT_DEVICE is TPU, but no TPU could be opened: {cause}",
            "On a TPU host, install 'torch_xla[tpu]' and end other processes that hold the "
            "chips. Elsewhere, set PJRT_DEVICE=CPU.",
        )
