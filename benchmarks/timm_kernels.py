"""Records the kernels of timm's models on a virtual GPU, for fit_gpu.py.

The step is that of timm's benchmark.py, at each batch and in each layout that its tables have.
Kernels do not depend on the chip, so all are recorded on one with room for any batch.
"""

import argparse
import csv
import os
import pickle
import shutil
import zlib
from collections import Counter, defaultdict
from contextlib import chdir, suppress
from pathlib import Path
from unittest.mock import patch

from common import ENVIRON, HEADER, project

from torchgate.analysis import gpu_time
from torchgate.cli.main import cli
from torchgate.estimate.gpu.kernels import Kernel
from torchgate.measure.workers import passes
from torchgate.model.snapshot import Result
from torchgate.model.workload import Workload
from torchgate.trace.trace import Trace

# By chip, layout and mode: the end of the table's name.
TABLES = {
    ("rtx4090", "nchw", "eager"): "nchw-pt291-cu128-4090",
    ("rtx4090", "nchw", "compiled"): "nchw-pt291-cu128-4090-dynamo",
    ("rtx4090", "nchw", "eager 2.4"): "nchw-pt240-cu124-rtx4090",
    ("rtx4090", "nhwc", "eager 2.4"): "nhwc-pt240-cu124-rtx4090",
    ("rtx3090", "nchw", "eager 2.4"): "nchw-pt240-cu124-rtx3090",
    ("rtx3090", "nhwc", "eager 2.4"): "nhwc-pt240-cu124-rtx3090",
    ("rtx5090", "nchw", "eager"): "nchw-pt291-cu130-5090",
    ("rtx5090", "nchw", "compiled"): "nchw-pt291-cu130-5090-dynamo",
}
# In millions of parameters.
MOST_COMPILED = 12
WORKLOADS = """
import timm

def declare(name, layout, batch, size, compiled):
    options = dict(virtual="roomy", warmup=1, steps=1, timeout=900, phase_budget=0)

    @workload(name=f"{name} {layout} {batch} {size}", **options)
    def infer(device):
        torch.backends.cuda.matmul.allow_tf32 = True
        try:
            with torch.device("meta"):
                model = timm.create_model(name).eval().to_empty(device=device)
        except (RuntimeError, NotImplementedError):
            model = timm.create_model(name).eval().to(device)
        order = torch.channels_last if layout == "nhwc" else torch.contiguous_format
        model.to(memory_format=order)
        run = torch.compile(model) if compiled else model
        images = torch.empty(batch, 3, size, size, device=device, memory_format=order)
        return torch.no_grad()(torch.autocast("cuda")(lambda: run(images)))
"""


def kernels_of(trace: Trace, workload: Workload) -> Counter[Kernel]:
    pricer, step = gpu_time.Pricer(workload.chip, 1), trace.steps[trace.steady[0]]
    with patch.object(pricer.costs, "of", wraps=pricer.costs.of) as priced:
        for number in trace.order[step.start : step.stop]:
            pricer.known.clear()  # It would skip an op that it has seen.
            pricer.events_of([trace.entries[number]])
    return Counter(call.args[0] for call in priced.call_args_list)


def is_even(model: str) -> bool:
    return zlib.crc32(model.encode()) % 2 == 0


def published(timm: Path, table: tuple[str, str, str]) -> dict[str, tuple[int, int, float]]:
    """Each model's batch, image size and seconds."""
    with (timm / f"results/benchmark-infer-amp-{TABLES[table]}.csv").open(newline="") as file:
        return {
            r["model"]: (int(r["infer_batch_size"]), int(r["infer_img_size"]), float(time) / 1e3)
            for r in csv.DictReader(file)
            if (time := r["infer_step_time"])
        }


def parameters(timm: Path) -> dict[str, float]:
    with (timm / f"results/benchmark-infer-amp-{next(iter(TABLES.values()))}.csv").open() as file:
        return {each["model"]: float(each["param_count"] or "inf") for each in csv.DictReader(file)}


def main(timm: Path, folder: Path, every: int, compiled: bool, jobs: str) -> None:
    chosen = sorted(published(timm, next(iter(TABLES))))[::every]
    # Compiling is slow, so compiled models are only tested, and never fitted to.
    chosen = [each for each in chosen if not (compiled and is_even(each))]
    if compiled:
        sizes = parameters(timm)
        chosen = [each for each in chosen if sizes[each] <= MOST_COMPILED]
    set_ups = defaultdict(set)
    for table in TABLES:
        if (table[2] == "compiled") == compiled and (table[0] == "rtx4090" or not compiled):
            for name, (batch, size, _) in published(timm, table).items():
                set_ups[name].add((table[1], batch, size))
    folder = folder.absolute() / ("compiled" if compiled else "eager")
    folder.mkdir(parents=True, exist_ok=True)
    calls = (
        f"declare({name!r}, *{set_up}, {compiled})\n"
        for name in chosen
        for set_up in sorted(set_ups[name])
        if not (folder / f"{name}.pickle").exists()
    )
    found = defaultdict(dict)

    def keep(result: Result, trace: Trace, workload: Workload) -> Result:
        name, layout, batch, size = workload.name.split()
        found[name][layout, int(batch), int(size)] = kernels_of(trace, workload)
        if len(found[name]) == len(set_ups[name]):
            (folder / f"{name}.pickle").write_bytes(pickle.dumps(found[name]))
        return result

    with project() as scratch:
        shutil.copytree(timm / "timm", scratch.root / "timm")
        scratch.write("torchgate.yml", "chips: {roomy: {like: rtx4090, memory: 256 GiB}}")
        scratch.write("workloads/models.py", HEADER + WORKLOADS + "".join(calls))
        os.environ |= ENVIRON
        with (
            chdir(scratch.root),
            patch.object(passes.results, "analysed", keep),
            suppress(SystemExit),
        ):
            cli(["run", "--jobs", jobs, "-o", "snapshot.json"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("timm", type=Path, help="a checkout of huggingface/pytorch-image-models")
    parser.add_argument("folder", type=Path, help="gets a file for each model")
    parser.add_argument("--every", type=int, default=4, help="of the models, by name")
    parser.add_argument("--compiled", action="store_true")
    parser.add_argument("--jobs", default="2")
    given = parser.parse_args()
    main(given.timm, given.folder, given.every, given.compiled, given.jobs)
