"""How often a check of an input-bound script fails, unchanged and with a step 25% slower."""

import argparse
import json
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack

from common import ENVIRON, project, row

SCRIPT = """
import io, os, sys
import numpy, torch
from PIL import Image, ImageFilter

kind, times = sys.argv[1], int(os.environ.get("TIMES", 4))
random = numpy.random.default_rng(0)
jpeg, noise = io.BytesIO(), random.integers(0, 256, (160, 160, 3), dtype="uint8")
Image.fromarray(noise).save(jpeg, "JPEG")
signal, images = random.random(40_000), torch.rand(1, 3, 96, 96)

def prepare():
    for _ in range(times):
        if kind == "pil":
            Image.open(io.BytesIO(jpeg.getvalue())).filter(ImageFilter.GaussianBlur(3))
        elif kind == "python":
            sorted(str(n * n) for n in range(4000))
        elif kind == "numpy":
            numpy.sort(numpy.fft.rfft(signal).real)
        else:
            torch.nn.functional.avg_pool2d(images, 9, 1, 4)

class Data(torch.utils.data.Dataset):
    def __len__(self):
        return 4 * 20

    def __getitem__(self, number):
        prepare()
        return torch.ones(64)

model = torch.nn.Linear(64, 64).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.utils.data.DataLoader(Data(), 4, num_workers=2 if kind in ("pil", "python") else 0):
    model(x.cuda()).sum().backward()
    optimizer.step()
"""
KINDS = ("pil", "python", "numpy", "torch")
BUSY = "import numpy\nx = numpy.ones(1 << 23)\nwhile True: x += 1; sorted(map(str, range(20000)))"


def outcomes(scratch, python: str, checks: int, times: int) -> Counter[str]:
    """Each run of the command checks all four scripts."""
    found: Counter[str] = Counter()
    ENVIRON["TIMES"] = str(times)
    for _ in range(checks // len(KINDS)):
        report = json.loads(scratch.torchgate("check", "--format", "json", "--python", python))
        for kind in KINDS:
            own = {each["status"] for each in report["findings"] if each["workload"] == kind}
            found[next((e for e in ("regression", "inconclusive") if e in own), "pass")] += 1
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True, help="has a CUDA build of torch, and Pillow")
    parser.add_argument("--unchanged", type=int, default=100)
    parser.add_argument("--slower", type=int, default=20)
    given = parser.parse_args()
    with project() as scratch, ExitStack() as cleanup:
        scratch.write("train.py", SCRIPT)
        declared = (f"script('train.py {e}', name='{e}', virtual='h100')" for e in KINDS)
        scratch.write("workloads/all.py", "\n".join(["from torchgate import script", *declared]))
        scratch.torchgate("update", "--python", given.python)
        for machine in ("quiet", "loaded"):
            for _ in range(2 * (machine == "loaded")):
                cleanup.callback(subprocess.Popen([sys.executable, "-c", BUSY]).kill)
            for label, checks, times in (
                ("unchanged", given.unchanged, 4),
                ("slower", given.slower, 5),
            ):
                row(f"{machine}, {label}", dict(outcomes(scratch, given.python, checks, times)))
