"""Keeps the traces of virtual workloads, so that they can be priced again without another run."""

import os
import pickle
from collections import Counter
from collections.abc import Callable
from contextlib import chdir, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from common import ENVIRON, Project

from torchgate.analysis import gpu_time, results
from torchgate.cli.main import cli
from torchgate.estimate.gpu.kernels import Kernel
from torchgate.model.chips import Chip
from torchgate.model.snapshot import Result
from torchgate.model.workload import Workload
from torchgate.trace.trace import Trace

analysed = results.analysed


class Recorded(NamedTuple):
    result: Result
    trace: Trace
    workload: Workload

    def cost(self, chip: Chip | None = None) -> dict[str, float]:
        """With today's prices, on its own chip or on another that would run the same kernels."""
        workload = replace(self.workload, chip=chip or self.workload.chip)
        return analysed(replace(self.result, phases=None), self.trace, workload).cost

    def kernels(self) -> Counter[Kernel]:
        """Of its first steady step."""
        pricer, trace = gpu_time.Pricer(self.workload.chip), self.trace
        step = trace.steps[trace.steady[0]]
        with patch.object(pricer.costs, "of", wraps=pricer.costs.of) as priced:
            for number in trace.order[step.start : step.stop]:
                pricer.known.clear()  # It would skip what it has seen.
                pricer.launches.clear()
                pricer.events_of([trace.entries[number]])
        return Counter(call.args[0] for call in priced.call_args_list)


def run(scratch: Project, keep: Callable[[Recorded], None], *arguments: str) -> None:
    def keeping(*given: object) -> Result:
        keep(Recorded(*given))
        return analysed(*given)

    os.environ |= ENVIRON
    with chdir(scratch.root), patch.object(results, "analysed", keeping), suppress(SystemExit):
        cli(["run", "-o", "snapshot.json", *arguments])


def record(scratch: Project, folder: Path, *arguments: str) -> None:
    """Writes a file for each workload."""
    (folder := folder.absolute()).mkdir(parents=True, exist_ok=True)

    def keep(each: Recorded) -> None:
        (folder / f"{each.workload.name}.pickle").write_bytes(pickle.dumps(each))

    run(scratch, keep, *arguments)


def load(folder: Path, name: str) -> Recorded | None:
    file = folder / f"{name}.pickle"
    return pickle.loads(file.read_bytes()) if file.exists() else None
