"""Records the kernels of timm's models on a virtual GPU, for fit_gpu.py.

The step is that of timm's benchmark.py, at each batch and in each layout that its tables have.
Kernels do not depend on the chip, so all are recorded on one with room for any batch.
"""

import argparse
import csv
import json
import shutil
import zlib
from collections import defaultdict
from pathlib import Path

from common import HEADER, project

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
import collections, pickle, timm
from torchgate.analysis.gpu_time import Pricer
from torchgate.estimate.gpu.costs import Costs
from torchgate.worker.probes.common.dispatch import Dispatch
from torchgate.worker.probes.common.recorder import Recorder
from torchgate.worker.simulate import virtual

launched, price = [], Costs.of
Costs.of = lambda costs, kernel: launched.append(kernel) or price(costs, kernel)

def kernels_of(run):
    # Those of a traced call. A pricer would skip an op that it has seen.
    recorder = Dispatch.current and Dispatch.current.observer.find(Recorder)
    entries = recorder.entries if recorder else []
    start, pricer = len(entries), Pricer(virtual.chip(), 1)
    run()
    launched.clear()
    for entry in entries[start:]:
        pricer.known.clear()
        pricer.events_of([entry])
    return collections.Counter(launched)

def declare(name, set_ups, compiled, folder):
    @workload(name=name, virtual="roomy", warmup=int(compiled), steps=1, timeout=900)
    def infer(device):
        torch.backends.cuda.matmul.allow_tf32 = True
        try:
            with torch.device("meta"):
                model = timm.create_model(name).eval().to_empty(device=device)
        except (RuntimeError, NotImplementedError):
            model = timm.create_model(name).eval().to(device)
        run, found = torch.compile(model) if compiled else model, {}

        def step():
            # Only the traced pass is of use.
            for set_up in set_ups if compiled or torch._C._len_torch_dispatch_stack() else ():
                layout, batch, size = set_up
                layout = torch.channels_last if layout == "nhwc" else torch.contiguous_format
                model.to(memory_format=layout)
                images = torch.empty(batch, 3, size, size, device=device, memory_format=layout)
                with torch.no_grad(), torch.autocast("cuda"):
                    kernels = kernels_of(lambda: run(images))
                if kernels and (compiled or set_up not in found):
                    found[set_up] = kernels
                    with open(f"{folder}/{name}.pickle", "wb") as file:
                        pickle.dump(found, file)

        return step
"""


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
        f"declare({name!r}, {sorted(set_ups[name])}, {compiled}, {str(folder)!r})\n"
        for name in chosen
        if not (folder / f"{name}.pickle").exists()
    )
    with project() as scratch:
        shutil.copytree(timm / "timm", scratch.root / "timm")
        scratch.write("torchgate.yml", "chips: {roomy: {like: rtx4090, memory: 256 GiB}}")
        scratch.write("workloads/models.py", HEADER + WORKLOADS + "".join(calls))
        scratch.torchgate("run", "--jobs", jobs, "-o", "snapshot.json", allowed=(0, 3))
        for each in json.loads((scratch.root / "snapshot.json").read_text())["workloads"]:
            if not (folder / f"{each['name']}.pickle").exists():
                print(each["name"], each["error"] and each["error"]["message"], each["unavailable"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("timm", type=Path, help="a checkout of huggingface/pytorch-image-models")
    parser.add_argument("folder", type=Path, help="gets a file for each model")
    parser.add_argument("--every", type=int, default=4, help="of the models, by name")
    parser.add_argument("--compiled", action="store_true")
    parser.add_argument("--jobs", default="2")
    given = parser.parse_args()
    main(given.timm, given.folder, given.every, given.compiled, given.jobs)
