"""What torchgate itself costs, and whether its counts repeat."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from common import HEADER, Project, project, row

SMALL = """
@workload(device="xla", params={"n": range(20)})
def small(device, n):
    w = torch.randn(16, 16 + n).to(device).requires_grad_()
    x = torch.randn(8, 16).to(device)
    def step():
        w.grad = None
        loss = (x @ w).tanh().sum()
        loss.backward()
        return loss
    return step
"""
MANY_OPS = """
@workload(device="DEVICE", timing=False, warmup=1, steps=STEPS)
def many(device):
    x = torch.ones(4).to(device)
    def step():
        for _ in range(OPS):
            x.neg()
    return step
"""
RECORDED = """
import resource, time, torch, torch_xla, torchgate
x = torch.ones(4).to("xla")
def work():
    (x + torch.tensor([time.time()]).to("xla")).cpu()
    torch_xla.sync()
for _ in range(1100):  # Full sample buffers are the slowest to read.
    work()
def loop(steps, pause, step):
    start = time.perf_counter()
    for _ in range(steps):
        until = time.perf_counter() + pause
        work()
        time.sleep(max(0, until - time.perf_counter()))
        step()
    return time.perf_counter() - start
plain = loop(200, 0.05, lambda: None)
with torchgate.record("paced") as recorder:
    print(f"{loop(200, 0.05, recorder.step) / plain - 1:+.2%}")
with torchgate.record("long") as recorder:
    for steps in (10_000, 90_000):
        for _ in range(steps):
            x.neg()
            recorder.step()
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
"""
LAYER = """
@workload(device="xla", params={"n": range(SIZE)})
def layer(device, n):
    model = torch.nn.TransformerEncoderLayer(64, 4, 128, dropout=0.0).to(device)
    optimizer, x = torch.optim.SGD(model.parameters(), lr=0.01), torch.randn(16, 4, 64).to(device)
    def step():
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()
    return step
"""
SCRIPT = """
import torch
from transformers import GPT2Config, GPT2LMHeadModel

model = GPT2LMHeadModel(GPT2Config(512, 64, 64, 2, 2))
optimizer, tokens = torch.optim.AdamW(model.parameters()), torch.randint(512, (2, 32))
while True:
    model(tokens, labels=tokens).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
"""
GPT2 = """
import torch
from transformers import GPT2Config, GPT2LMHeadModel
from torchgate import workload

@workload(params={"n": range(20)})
def gpt2(device, n):
    model = GPT2LMHeadModel(GPT2Config(512, 64, 64, 2, 2))
    optimizer, tokens = torch.optim.AdamW(model.parameters()), torch.randint(512, (2, 16 + n))
    def step():
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return step
"""


def cost(place: Project, *command: str) -> tuple[float, float]:
    """Seconds, and the peak memory in MiB of the largest process."""
    start = time.perf_counter()
    process = subprocess.Popen(command, cwd=place.root, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def forking(place: Project) -> None:
    place.write("workloads/suite.py", HEADER + SMALL)
    together = place.seconds("run")
    apart = sum(place.seconds("run", "-k", f"small[n={n}]") for n in range(20))
    row("20 XLA workloads, forked", f"{together:.0f} s")
    row("20 XLA workloads, an interpreter each", f"{apart:.0f} s ({apart / together:.1f}×)")


def checking(place: Project) -> None:
    place.write("workloads/suite.py", HEADER + SMALL)
    snapshot = json.loads(place.torchgate("run", "-k", "small[n=0]", "-o", "-"))
    (one,) = snapshot["workloads"]

    def median(*command: str) -> tuple[float, float]:
        return statistics.median_low(cost(place, sys.executable, *command) for _ in range(5))

    row("import torch", f"{median('-c', 'import torch')[0]:.2f} s")
    for size in (200, 2000):
        snapshot["workloads"] = [one | {"name": f"w{n}"} for n in range(size)]
        snapshot["selection"]["declared"] = [[one["target"], f"w{n}"] for n in range(size)]
        snapshot["selection"]["keywords"] = []
        place.write("large.json", json.dumps(snapshot))
        place.torchgate("update", "large.json")
        # A child's peak memory starts from its parent's, so a small process measures it.
        measure = (
            "import resource, subprocess, sys; subprocess.run(sys.argv[1:], capture_output=True);"
        )
        measure += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)"
        command = ("-m", "torchgate", "check", "large.json")
        memory = place.run(sys.executable, "-c", measure, sys.executable, *command).strip()
        row(f"check, {size} workloads", f"{median(*command)[0]:.2f} s, {memory} MiB")


def repeating(_: Project) -> None:
    root = Path(__file__).parents[1]
    command = (sys.executable, "-m", "torchgate", "check", "--no-timing", "--format", "json")
    reports = (subprocess.run(command, cwd=root, capture_output=True).stdout for _ in range(20))
    loud = sum(any(f["status"] != "note" for f in json.loads(r)["findings"]) for r in reports)
    row("Checks of the unchanged suite in which any count moved", f"{loud} of 20")


def many_ops(place: Project) -> None:
    for device, ops, steps in (
        ("xla", 100, 1),
        ("xla", 100_000, 1),
        ("xla", 100_000, 4),
        ("cpu", 100, 1),
        ("cpu", 100_000, 4),
    ):
        source = MANY_OPS.replace("DEVICE", device).replace("OPS", str(ops))
        place.write("workloads/suite.py", HEADER + source.replace("STEPS", str(steps)))
        seconds, memory = cost(place, sys.executable, "-m", "torchgate", "run")
        row(f"{steps} steps of {ops:,} ops on {device}", f"{seconds:.0f} s, {memory:.0f} MiB")


def recording(place: Project) -> None:
    place.write("loop.py", RECORDED)
    overhead, early, late = place.run(sys.executable, "loop.py").split()
    row("record, on a 50 ms step", overhead)
    row("record, peak memory after 10,000 and 100,000 steps", f"{early} and {late} MiB")


def jobs(place: Project) -> None:
    for label, source in (("GPT-2 steps on cpu", GPT2), ("small steps on xla", HEADER + SMALL)):
        place.write("workloads/suite.py", source)
        one, two = (
            place.seconds("update", "--no-timing", "--jobs", n, "--baselines", n) for n in "12"
        )
        first, second = ({p.name: p.read_text() for p in place.root.glob(f"{n}/*/*")} for n in "12")
        row(f"20 {label}, --jobs 1 and 2", f"{one:.0f} s and {two:.0f} s ({one / two:.2f}×)")
        row("Their figures are identical", first == second)


def watching(place: Project) -> None:
    place.write("train.py", SCRIPT)
    for label, source in (
        (
            "a transformer layer on cpu",
            HEADER + LAYER.replace("SIZE", "1").replace('"xla"', '"cpu"'),
        ),
        ("a small step on xla", HEADER + SMALL.replace("range(20)", "[0]")),
        ("a transformer layer on xla", HEADER + LAYER.replace("SIZE", "1")),
        ("a GPT-2 script", "import torchgate\ntorchgate.script('train.py')\n"),
    ):
        place.write("workloads/suite.py", source)
        place.torchgate("update", "--prune")
        cold = statistics.median(place.seconds("check") for _ in range(3))
        command = (sys.executable, "-m", "torchgate", "check", "--watch", "--format", "json")
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, cwd=place.root, **pipes) as watcher:
            watcher.stdout.readline()
            waits = []
            for number in range(5):
                time.sleep(1)
                began = time.perf_counter()
                place.write("workloads/suite.py", f"{source}edit = {number}\n")
                watcher.stdout.readline()
                waits.append(time.perf_counter() - began)
            watcher.terminate()
        warm = statistics.median(waits)
        row(
            f"Cold and after an edit, {label}", f"{cold:.1f} s and {warm:.1f} s ({warm / cold:.0%})"
        )


PARTS = {
    part.__name__: part
    for part in (checking, recording, forking, many_ops, repeating, jobs, watching)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    os.environ["PJRT_DEVICE"] = "CPU"
    for part in parser.parse_args().parts:
        with project() as scratch:
            PARTS[part](scratch)
