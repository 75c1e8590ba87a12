"""Records the kernels of timm's models on a virtual GPU, for fit_gpu.py.

The step is that of timm's benchmark.py, at each batch and in each layout that its tables have.
Kernels do not depend on the chip, so all are recorded on one with room for any batch.
"""

import argparse
import csv
import pickle
import re
import shutil
import zlib
from collections import defaultdict
from pathlib import Path

import recorded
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
    ("rtx3090", "nchw", "training"): "nchw-pt112-cu113-rtx3090",
    ("rtx3090", "nhwc", "training"): "nhwc-pt112-cu113-rtx3090",
}
# In millions of parameters.
MOST_COMPILED = 12
WORKLOADS = """
import timm, timm.optim

def declare(name, layout, batch, size, trains, compiled):
    options = dict(virtual="roomy", warmup=1, steps=1, timeout=900, phase_budget=0)

    @workload(name=f"{name} {layout} {batch} {size} {trains:d}", **options)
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
        if not trains:
            return torch.no_grad()(torch.autocast("cuda")(lambda: run(images)))
        optimizer = timm.optim.create_optimizer_v2(model.train(), "sgd", 1e-4, foreach=False)

        def step():
            # As torch 1.12 did it.
            optimizer.zero_grad(set_to_none=False)
            with torch.autocast("cuda"):
                target = torch.empty(batch, device=device, dtype=torch.long).random_(1000)
                torch.nn.functional.cross_entropy(run(images), target).backward()
            optimizer.step()

        return step
"""


def is_even(model: str) -> bool:
    return zlib.crc32(model.encode()) % 2 == 0


def published(timm: Path, table: tuple[str, str, str]) -> dict[str, tuple[int, int, float]]:
    """Each model's batch, image size and seconds."""
    mode = "train" if table[2] == "training" else "infer"
    with (timm / f"results/benchmark-{mode}-amp-{TABLES[table]}.csv").open(newline="") as file:
        return {
            r["model"]: (
                int(r[f"{mode}_batch_size"]),
                int(r[f"{mode}_img_size"]),
                float(time) / 1e3,
            )
            for r in csv.DictReader(file)
            if (time := r[f"{mode}_step_time"])
        }


def parameters(timm: Path) -> dict[str, float]:
    with (timm / f"results/benchmark-infer-amp-{next(iter(TABLES.values()))}.csv").open() as file:
        return {each["model"]: float(each["param_count"] or "inf") for each in csv.DictReader(file)}


def main(timm: Path, folder: Path, every: int, compiled: bool, jobs: str, only: str) -> None:
    chosen = sorted(published(timm, next(iter(TABLES))))[::every]
    # Compiling is slow, so compiled models are only tested, and never fitted to.
    chosen = [each for each in chosen if not (compiled and is_even(each))]
    if compiled:
        sizes = parameters(timm)
        chosen = [each for each in chosen if sizes[each] <= MOST_COMPILED]
    set_ups = defaultdict(set)
    for table in TABLES:
        is_wanted = (table[2] == "compiled") == compiled and re.search(only, " ".join(table))
        if is_wanted and (table[0] == "rtx4090" or not compiled):
            for name, (batch, size, _) in published(timm, table).items():
                set_ups[name].add((table[1], batch, size, table[2] == "training"))
    folder = folder.absolute() / ("compiled" if compiled else "eager")
    folder.mkdir(parents=True, exist_ok=True)
    calls = (
        f"declare({name!r}, *{set_up}, {compiled})\n"
        for name in chosen
        for set_up in sorted(set_ups[name])
        if not (folder / f"{name}.pickle").exists()
    )
    found = defaultdict(dict)

    def keep(each: recorded.Recorded) -> None:
        name, layout, *numbers = each.workload.name.split()
        found[name][(layout, *map(int, numbers))] = each.kernels()
        if len(found[name]) == len(set_ups[name]):
            (folder / f"{name}.pickle").write_bytes(pickle.dumps(found[name]))

    with project() as scratch:
        shutil.copytree(timm / "timm", scratch.root / "timm")
        scratch.write("torchgate.yml", "chips: {roomy: {like: rtx4090, memory: 256 GiB}}")
        scratch.write("workloads/models.py", HEADER + WORKLOADS + "".join(calls))
        recorded.run(scratch, keep, "--jobs", jobs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("timm", type=Path, help="a checkout of huggingface/pytorch-image-models")
    parser.add_argument("folder", type=Path, help="gets a file for each model")
    parser.add_argument("--every", type=int, default=4, help="of the models, by name")
    parser.add_argument("--compiled", action="store_true")
    parser.add_argument("--jobs", default="2")
    parser.add_argument("--only", default="", help="a pattern for the tables, such as training")
    given = parser.parse_args()
    main(given.timm, given.folder, given.every, given.compiled, given.jobs, given.only)
