"""Every tenth model of timm's RTX 4090 table on a virtual one, at the table's batch and size.

The step is that of timm's benchmark.py: inference under float16 autocast, with cuDNN's search on.
"""

import argparse
import csv
import json
import shutil
from pathlib import Path

from common import HEADER, project, row

TABLE = "results/benchmark-infer-amp-nchw-pt291-cu128-4090.csv"
WORKLOADS = """
import timm

def declare(name, size, batch):
    @workload(name=name, virtual="rtx4090", warmup=1, steps=1, timeout=120)
    def infer(device):
        torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True
        model = timm.create_model(name).to(device).eval()
        images = torch.randn(batch, 3, size, size, device=device)

        def step():
            with torch.inference_mode(), torch.autocast("cuda"):
                return model(images)

        return step
"""


def main(checkout: Path, table: str, every: int, only: str) -> None:
    with (checkout / table).open(newline="") as file:
        rows = [each for each in list(csv.DictReader(file))[::every] if only in each["model"]]
    models = {r["model"]: (int(r["infer_img_size"]), int(r["infer_batch_size"])) for r in rows}
    with project() as scratch:
        shutil.copytree(checkout / "timm", scratch.root / "timm")
        calls = "".join(f"declare({name!r}, *{sizes})\n" for name, sizes in models.items())
        scratch.write("workloads/models.py", HEADER + WORKLOADS + calls)
        scratch.torchgate("run", "--no-trace", "-o", "snapshot.json", allowed=(0, 3))
        results = json.loads((scratch.root / "snapshot.json").read_text())["workloads"]
    problems = {}
    for each in results:
        if error := each.get("error"):
            problems[each["name"]] = error["message"]
        elif each["fit"]["needed"] > each["fit"]["capacity"]:
            problems[each["name"]] = f"does not fit: {each['fit']['needed'] / 2**30:.1f} GiB"
    ran = [each for each in results if each["name"] not in problems]
    row("Models that run and fit", f"{len(ran)} of {len(results)}")
    tight = sum(each["cost"]["reserved_memory"] > each["fit"]["capacity"] for each in ran)
    row("Of those, reserve more than the chip has", tight)
    for name, problem in problems.items():
        row(f"{name}, batch {models[name][1]}", problem)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("timm", type=Path, help="a checkout of huggingface/pytorch-image-models")
    parser.add_argument("--table", default=TABLE)
    parser.add_argument("--every", type=int, default=10)
    parser.add_argument("-k", default="", help="only the models with this in their names")
    given = parser.parse_args()
    main(given.timm, given.table, given.every, given.k)
