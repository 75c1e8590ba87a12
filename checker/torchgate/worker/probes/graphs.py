"""Follows the graphs that XLA executes, through torch_xla's and the compiler's own dumps."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from torchgate.model.baseline import Number
from torchgate.model.metrics import DYNAMO_INPUT_SYNC
from torchgate.worker import frames
from torchgate.worker.probes import hlo
from torchgate.worker.probes.ledger import Ledger

_FRAME = re.compile(r"  (\S+) \((.*):(\d+)\)$")
MAX_HASHES = 16


class Graphs:
    """Must be made before the XLA runtime starts, which reads these variables once."""

    def __init__(self, scratch: str, ledger: Ledger) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=scratch))
        self.ledger = ledger
        self.known: dict[str, hlo.Graph] = {}
        self.steady: Counter[str] = Counter()
        self.constants: Counter[float] = Counter()
        os.environ["XLA_SAVE_TENSORS_FILE"] = str(self.folder / "executed")
        os.environ["XLA_SAVE_TENSORS_FMT"] = "hlo"
        flags = f'--xla_dump_to="{self.folder / "dump"}" --xla_dump_hlo_as_text'
        os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {flags}"

    def collect(self, steady: bool) -> None:
        """Take in the graphs that ran since the last call, and delete their files."""
        new = []
        self.constants = Counter()
        for digest, stack, text in self._executed():
            if digest not in self.known:
                self.known[digest] = hlo.read_traced(text)
                new.append(self.known[digest])
            self.constants += self.known[digest].constants
            if steady:
                self.steady[digest] += 1
                self._attribute(stack)
        self._read_dumps(new)

    def cost(self, steps: int) -> dict[str, Number]:
        runs = [(self.known[digest], count) for digest, count in self.steady.items()]
        totals: Counter[str] = Counter(flops=0, output_bytes=0)
        for graph, count in runs:
            totals["output_bytes"] += count * graph.output_bytes
            for dtype, flops in graph.flops.items():
                totals.update({"flops": count * flops, f"flops.{dtype}": count * flops})
        peaks = {"largest_graph": max((graph.size for graph, _ in runs), default=0)}
        if all(graph.aliased is not None for graph, _ in runs):
            totals["aliased_inputs"] = sum(n * len(graph.aliased or ()) for graph, n in runs)
            totals["aliased_bytes"] = sum(n * sum(graph.aliased or ()) for graph, n in runs)
            totals["collectives"] = sum(n * (graph.collectives or 0) for graph, n in runs)
        if all(graph.memory is not None for graph, _ in runs):
            peaks["compiled_memory"] = max((graph.memory or 0 for graph, _ in runs), default=0)
        return {name: total / steps for name, total in totals.items()} | peaks

    def hashes(self) -> tuple[str, ...]:
        return tuple(digest[:12] for digest in list(self.steady)[:MAX_HASHES])

    def _executed(self) -> Iterator[tuple[str, list[frames.Frame], list[str]]]:
        for path in self.folder.glob("executed*"):
            stack: list[frames.Frame] = []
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

    def _attribute(self, stack: list[frames.Frame]) -> None:
        names = [frame[2] for frame in stack]
        if "compile_wrapper" in names:
            stack = stack[names.index("compile_wrapper") :]
        user = frames.keep_user(stack)
        self.ledger.add(user, "executions", 1)
        if names[:1] == ["optimized_mod"]:
            self.ledger.add(user, DYNAMO_INPUT_SYNC, 1)

    def _read_dumps(self, new: list[hlo.Graph]) -> None:
        """Dumps carry no hash, but are numbered in the order in which graphs were compiled."""
        folder = self.folder / "dump"
        dumps = sorted(
            folder.glob("module_*.SyncTensorsGraph.*after_optimizations.txt"),
            key=lambda path: int(re.findall(r"\d+", path.name)[0]),
        )
        if len(dumps) == len(new):
            for graph, dump in zip(new, dumps, strict=True):
                with dump.open(errors="replace") as lines:
                    hlo.read_compiled(graph, lines)
                for report in folder.glob(
                    f"{dump.name.partition('.')[0]}.*memory-usage-report.txt"
                ):
                    used = re.search(r"Total bytes(?: used)?: (\d+)", report.read_text())
                    graph.memory = int(used[1]) if used else None
        shutil.rmtree(folder, ignore_errors=True)
