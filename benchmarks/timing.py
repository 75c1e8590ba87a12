"""False alarms and catches of the timing verdicts, beside pytest-benchmark and pyperf.

A step of 21 calls to torch.empty((1,)) against one of 20 is a slowdown of 5% by construction.
The script keeps to one core. With --load, a process on that core is busy in random bursts.

`timing.py`, and `timing.py --load`, which adds a process on the same core that is busy half of the
time in random bursts. The step is `torch.empty((1,))`. A slowdown is 21 or 25 calls against 20.
Suites have 20 workloads.

The peers are judged against their own previous run. pytest-benchmark had 0.4 s a function, and
pyperf 4 processes instead of its 20, so their defaults would do somewhat better.

Pairs sample for longer when the machine is noisy, as it was for the paired rows.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import random
import shutil
import sys
import time

from common import HEADER, Project, count, project, row

SUITE = 20
PAIRED = ("--against", "HEAD", "--no-trace")
# Five calls of the step against four are a slowdown of 25%.
TRAINING = """
@workload(device="DEVICE", params={"n": range(SIZE)})
def train(device, n):
    model = torch.nn.Sequential(torch.nn.Linear(128, 256), torch.nn.GELU(), torch.nn.Linear(256, 8))
    forward = torch.compile(model.to(device), disable=device.type == "xla")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    x = torch.randn(64, 128).to(device)
    def step():
        for _ in range(CALLS):
            optimizer.zero_grad()
            forward(x).square().mean().backward()
            optimizer.step()
            if device.type == "xla":
                torch_xla.sync(wait=True)
    return step
"""
# Its steps are longer than the kernel's time slices, so a load on the same core slows each of them.
SCRIPT = """
import torch
layer = torch.nn.TransformerEncoderLayer(128, 4, 512, batch_first=True)
optimizer, x = torch.optim.SGD(layer.parameters(), lr=0.01), torch.randn(8, 64, 128)
while True:
    optimizer.zero_grad()
    for _ in range(REPEATS):
        layer(x).square().mean().backward()
    optimizer.step()
"""


def function(name: str, calls: int) -> str:
    return f"def {name}():\n" + "    torch.empty((1,))\n" * calls


def suite(calls: int, size: int = SUITE) -> str:
    declare = f"@workload(params={{'n': range({size})}})\ndef empty(device, n):\n    return step\n"
    return HEADER + function("step", calls) + declare


def bursts() -> None:
    chance = random.Random(0)
    while True:
        until = time.monotonic() + chance.uniform(0.05, 1.5)
        while time.monotonic() < until:
            pass
        time.sleep(chance.uniform(0.05, 1.5))


def between(place: Project, before: str, after: str) -> None:
    place.write("workloads/suite.py", before)
    place.commit()
    place.write("workloads/suite.py", after)


def paired(place: Project, suites: int) -> None:
    between(place, suite(20), suite(21))
    found = [each for _ in range(5) for each in place.findings(*PAIRED)]
    row("Paired, 5% slower: caught", f"{count(found, 'timing')} of {5 * SUITE}")
    between(place, suite(1), suite(1))
    start_up = place.seconds("list")
    began = time.perf_counter()
    runs = [place.findings(*PAIRED) for _ in range(suites)]
    each = ((time.perf_counter() - began) / suites - start_up) / SUITE
    failed = sum(count(run, "timing") > 0 for run in runs)
    unclear = sum(count(run, "timing", "inconclusive") for run in runs)
    row("Paired, unchanged: suites that failed", f"{failed} of {suites}")
    row("Paired, unchanged: inconclusive workloads", f"{unclear} of {suites * SUITE}")
    row("Paired, unchanged: seconds for each workload", f"{each:.2f}")


def stored(place: Project, _: int) -> None:
    """Operator counts are not traced, so only the time can tell the two apart."""
    place.write("workloads/suite.py", suite(20))
    place.torchgate("update", "--no-trace")
    for label, calls, checks in (("unchanged: false alarms", 20, 5), ("25% slower: caught", 25, 2)):
        place.write("workloads/suite.py", suite(calls))
        found = [each for _ in range(checks) for each in place.findings("--no-trace")]
        unclear = count(found, "timing", "inconclusive")
        row(
            f"Stored, {label}",
            f"{count(found, 'timing')} of {checks * SUITE} ({unclear} inconclusive)",
        )


def record_script(place: Project) -> None:
    place.write("workloads/suite.py", "import torchgate\ntorchgate.script('train.py')\n")
    place.write("train.py", SCRIPT.replace("REPEATS", "2"))
    place.torchgate("update", "--no-trace")


def busy(place: Project, _: int) -> None:
    """The baseline is from a quiet machine. Run this part without --load, since it adds its own."""
    record_script(place)
    load = multiprocessing.Process(target=bursts, daemon=True)
    load.start()
    found = [each for _ in range(40) for each in place.findings("--no-trace")]
    load.kill()
    unclear = count(found, "timing", "inconclusive")
    row(
        "Script, unchanged, bursty load: failed",
        f"{count(found, 'timing')} of 40 ({unclear} inconclusive)",
    )


def always_busy(place: Project, _: int) -> None:
    """The baseline is timed beside the load too. Run this part without --load."""
    load = multiprocessing.Process(target=bursts, daemon=True)
    load.start()
    found = []
    for _ in range(4):
        shutil.rmtree(place.root / "baselines", ignore_errors=True)
        record_script(place)
        found += [each for _ in range(5) for each in place.findings("--no-trace")]
    load.kill()
    for status in ("improvement", "regression", "inconclusive"):
        row(
            f"Script, unchanged, both beside a load: {status}",
            f"{count(found, 'timing', status)} of 20",
        )


def slower(place: Project, _: int) -> None:
    record_script(place)
    place.write("train.py", SCRIPT.replace("REPEATS", "3"))
    found = [each for _ in range(10) for each in place.findings("--no-trace")]
    row("Script, 50% slower, quiet: failed", f"{count(found, 'timing')} of 10")


def peers(place: Project, _: int) -> None:
    """Each run is judged against the one before it, as a stored baseline would be."""
    variants = {"same": 20, "slower5": 21, "slower25": 25}
    functions = "import torch\n" + "".join(function(name, n) for name, n in variants.items())
    tests = "".join(f"def test_{name}(benchmark): benchmark({name})\n" for name in variants)
    place.write("test_peer.py", functions + tests)
    medians = []
    for _ in range(21):
        options = ("--benchmark-max-time=0.4", "--benchmark-json=peer.json")
        place.run(sys.executable, "-m", "pytest", "test_peer.py", *options)
        results = json.loads((place.root / "peer.json").read_text())["benchmarks"]
        medians.append({each["name"][5:]: each["stats"]["median"] for each in results})
    for gate, name in itertools.product((2, 5), variants):
        pairs = itertools.pairwise(medians)
        failed = sum(new[name] > old["same"] * (1 + gate / 100) for old, new in pairs)
        row(f"pytest-benchmark, {gate}% gate, {name}: failed", f"{failed} of 20")
    runner = "import os, pyperf\npyperf.Runner().bench_func('step', globals()[os.environ['V']])\n"
    place.write("peer.py", functions + runner)
    for number, name in itertools.product(range(9), ("same", "slower5")):
        options = ("-p", "4", "-l", "2000", "--inherit-environ", "V", "-o", f"{name}{number}.json")
        place.run("env", f"V={name}", sys.executable, "peer.py", *options)
    for name in ("same", "slower5"):
        compare = (sys.executable, "-m", "pyperf", "compare_to", "--min-speed", "2")
        said = (place.run(*compare, f"same{n}.json", f"{name}{n + 1}.json") for n in range(8))
        row(f"pyperf, 2% gate, {name}: failed", f"{sum('x slower' in s for s in said)} of 8")


def resolution(place: Project, _: int) -> None:
    place.write("torchgate.yml", "tolerances: {timing: 0.25%}\n")
    for calls in (100, 101, 102):
        between(place, suite(100, 10), suite(calls, 10))
        failed = count(place.findings(*PAIRED), "timing")
        row(f"Paired at a tolerance of 0.25%, {calls - 100}% slower: failed", f"{failed} of 10")


def training(place: Project, device: str, label: str) -> None:
    def source(calls: int) -> str:
        text = TRAINING.replace("DEVICE", device).replace("SIZE", str(SUITE))
        return HEADER + "import torch_xla\n" * (device == "xla") + text.replace("CALLS", str(calls))

    place.write("torchgate.yml", "severities: {timing: fail}\n")
    for name, calls in (("25% slower", 5), ("unchanged", 4)):
        between(place, source(4), source(calls))
        began, found = time.perf_counter(), place.findings(*PAIRED)
        failed, unclear = (count(found, "timing", each) for each in ("regression", "inconclusive"))
        each = (time.perf_counter() - began) / SUITE
        row(
            f"{label}, {name}: failed",
            f"{failed} of {SUITE} ({unclear} inconclusive), {each:.0f} s each",
        )


def xla(place: Project, _: int) -> None:
    training(place, "xla", "Paired XLA training step")


def inductor(place: Project, _: int) -> None:
    training(place, "cpu", "Paired Inductor training step")


PARTS = {
    part.__name__: part
    for part in (stored, busy, always_busy, slower, peers, paired, resolution, xla, inductor)
}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--suites", type=int, default=50)
    parser.add_argument("--core", type=int, default=max(os.sched_getaffinity(0)))
    parser.add_argument("--load", action="store_true")
    given = parser.parse_args()
    os.sched_setaffinity(0, {given.core})
    if given.load:
        multiprocessing.Process(target=bursts, daemon=True).start()
    for part in given.parts:
        with project() as scratch:
            PARTS[part](scratch, given.suites)
