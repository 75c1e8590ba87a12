"""Follows the graphs that XLA executes, through torch_xla's and the compiler's own dumps."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from torchgate.analysis import xla_graphs
from torchgate.analysis.xla_graphs import Graph
from torchgate.model import hlo
from torchgate.trace.stacks import Frame
from torchgate.worker.probes.probe import Probe, Step

_FRAME = re.compile(r"  (\S+) \((.*):(\d+)\)$")


@cache
def dump_folder(scratch: str) -> Path:
    """The first call must come before the XLA runtime starts, which reads its variables once."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    os.environ["XLA_SAVE_TENSORS_FILE"] = str(folder / "executed")
    os.environ["XLA_SAVE_TENSORS_FMT"] = "hlo"
    return folder


def dump_compiled(scratch: str) -> None:
    flags = f'--xla_dump_to="{dump_folder(scratch) / "dump"}" --xla_dump_hlo_as_text'
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {flags}"


class Graphs(Probe):
    name = "graphs"

    def start(self) -> None:
        self.folder = dump_folder(self.observer.scratch)
        self.known: dict[str, Graph] = {}
        self.steady: Counter[str] = Counter()
        # The graphs of the last step, each with the stack that ran it.
        self.latest: list[tuple[Graph, list[Frame]]] = []

    def begin(self, step: Step) -> None:
        if not step.index:
            self._collect(steady=False)

    def end(self, step: Step) -> None:
        self._collect(step.steady)

    def constants(self) -> Counter[float]:
        return sum((graph.constants for graph, _ in self.latest), Counter())

    def steady_runs(self) -> list[tuple[Graph, int]]:
        return [(self.known[digest], count) for digest, count in self.steady.items()]

    def _collect(self, steady: bool) -> None:
        """Take in the graphs that ran since the last call, and delete their files."""
        new = []
        self.latest = []
        for digest, stack, text in self._executed():
            if digest not in self.known:
                self.known[digest] = xla_graphs.traced(hlo.read(text))
                new.append(self.known[digest])
            self.latest.append((self.known[digest], stack))
            if steady:
                self.steady[digest] += 1
        self._read_dumps(new)

    def _executed(self) -> Iterator[tuple[str, list[Frame], list[str]]]:
        for path in self.folder.glob("executed*"):
            stack: list[Frame] = []
            text: list[str] | None = None
            with path.open(errors="replace") as lines:
                for line in lines:
                    if line.startswith("TensorsGraphInfo:"):
                        stack, text = [], None
                    elif line.startswith("## BEGIN_GRAPH"):
                        text = []
                    elif text is None:
                        if match := _FRAME.match(line):
                            stack.append((match[2], int(match[3]), match[1]))
                    elif line.startswith("Graph Hash: "):
                        yield line.split()[-1], stack, text
                    else:
                        text.append(line)
            path.unlink()

    def _read_dumps(self, new: list[Graph]) -> None:
        """Dumps carry no hash, but are numbered in the order in which graphs were compiled."""
        folder = self.folder / "dump"
        dumps = sorted(
            folder.glob("module_*.SyncTensorsGraph.*after_optimizations.txt"),
            key=lambda path: int(re.findall(r"\d+", path.name)[0]),
        )
        if len(dumps) == len(new):
            for graph, dump in zip(new, dumps, strict=True):
                with dump.open(errors="replace") as lines:
                    xla_graphs.add_compiled(graph, hlo.read(lines))
                for report in folder.glob(
                    f"{dump.name.partition('.')[0]}.*memory-usage-report.txt"
                ):
                    used = re.search(r"Total bytes(?: used)?: (\d+)", report.read_text())
                    graph.memory = int(used[1]) if used else None
        shutil.rmtree(folder, ignore_errors=True)
