"""How often a check of an input-bound script fails, unchanged and with a step 25% slower.

Each of five baselines has 20 unchanged checks, and 4 with a quarter more work for each sample. A
loaded machine has two busy processes, and a baseline from the quiet one.

On an unsteady machine each core is interrupted 20,000 times a second or so for half of the time, in
bursts of about a second, which adds half to a program's CPU time as a neighbour on that core would.
Its baselines are made in that state.
"""

import argparse
import os
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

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
BURSTS = """
import ctypes, os, random, time
os.sched_setaffinity(0, [{core}])
ctypes.CDLL(None).prctl(29, 1)  # PR_SET_TIMERSLACK
while True:
    time.sleep(random.expovariate(1))
    end = time.monotonic() + random.expovariate(1)
    while time.monotonic() < end:
        time.sleep(30e-6)
"""
LOADS = {
    "quiet": [],
    "loaded": [BUSY, BUSY],
    "unsteady": [BURSTS.format(core=core) for core in os.sched_getaffinity(0)],
}


@contextmanager
def beside(programs: list[str]) -> Iterator[None]:
    with ExitStack() as cleanup:
        for program in programs:
            cleanup.callback(subprocess.Popen([sys.executable, "-c", program]).kill)
        yield


def outcomes(scratch, python: str, times: int) -> Iterator[str]:
    """One for each of the four scripts."""
    ENVIRON["TIMES"] = str(times)
    findings = scratch.findings("--python", python)
    del ENVIRON["TIMES"]
    for kind in KINDS:
        own = {each["status"] for each in findings if each["workload"] == kind}
        yield next((e for e in ("regression", "inconclusive") if e in own), "pass")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True, help="has a CUDA build of torch, and Pillow")
    parser.add_argument("--machines", nargs="+", choices=LOADS, default=LOADS)
    parser.add_argument("--baselines", type=int, default=5)
    given = parser.parse_args()
    with project() as scratch:
        scratch.write("train.py", SCRIPT)
        declared = (f"script('train.py {e}', name='{e}', virtual='h100')" for e in KINDS)
        scratch.write("workloads/all.py", "\n".join(["from torchgate import script", *declared]))
        for machine in given.machines:
            unchanged, slower = Counter[str](), Counter[str]()
            for _ in range(given.baselines):
                shutil.rmtree(scratch.root / "baselines", ignore_errors=True)
                with beside(LOADS[machine] * (machine == "unsteady")):
                    scratch.torchgate("update", "--python", given.python)
                with beside(LOADS[machine]):
                    for _ in range(5):
                        unchanged.update(outcomes(scratch, given.python, 4))
                    slower.update(outcomes(scratch, given.python, 5))
            row(f"{machine}, unchanged", dict(unchanged))
            row(f"{machine}, slower", dict(slower))
