"""Makes results from other tools' output: torch_xla's reports and two benchmark tools' timings.

A file's only timing is named `NAME`. Measurements with the same title are told apart by their
set-up, and then by order: `#2`, `#3`. A file that also has metrics reports gives only those.

- pytest-benchmark's JSON: One timing for each benchmark, named `NAME[test]`.
- A printed `Measurement`, or a list of them: One for each, named `NAME[label: sub_label,
  description, 4 threads]` from the parts that it has.
- The tables of a `Compare`: One for each cell, named alike.
"""

from __future__ import annotations

from pathlib import Path

from torchgate.formats import files, metrics_log
from torchgate.formats.importing import lines, pytest_benchmark, steps, torch_benchmark
from torchgate.model.errors import FileError
from torchgate.model.snapshot import Result

MAX_BYTES = 512 * files.MIB


def read(
    path: Path, name: str, target: str, options: steps.Options
) -> tuple[list[Result], list[str]]:
    """The results, and notes on how the file was understood."""
    data = files.read(path, MAX_BYTES)
    text = data.decode("utf-8-sig", errors="replace")
    blank = Result(name, target, origin="import")
    if pytest_benchmark.recognises(text):
        return pytest_benchmark.results(path, data, blank), []
    if ranks := metrics_log.find(path, lines.read(path, text)):
        return steps.results(path, ranks, blank, options)
    if timed := torch_benchmark.results(path, lines.read(path, text), blank):
        return timed, []
    raise FileError(
        path,
        "holds no torch_xla metrics report and no results of pytest-benchmark or "
        "torch.utils.benchmark (a report is UTF-8 text with 'Metric:' or 'Counter:' lines)",
    )
