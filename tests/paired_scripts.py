"""Scripts that do one thing with NEW set and another without, and one check of them all."""

import textwrap

from harness import CUDA_TORCH, Project

ON_A_GPU = """
import os, queue, random, threading, time
import torch
from torch.utils.data import DataLoader, Dataset

NEW = "NEW" in os.environ
WIDTH = 4096
torch.set_default_dtype(torch.bfloat16)
model = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH, device="cuda") for _ in range(3)))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

def draw(rows=4096):
    return torch.randn(rows, WIDTH, device="cuda")

def learn(x, using=None):
    (using or model)(x).square().mean().backward()

def update():
    optimizer.step()
    optimizer.zero_grad()

def evaluate(batches):
    with torch.no_grad():
        for _ in range(batches):
            model(draw())
"""


class Checked:
    """`before` and `after` hold each script's result."""

    def __init__(self, folder, scripts, start=ON_A_GPU, chip="h100", options=None):
        self.project = project = Project(folder)
        declared = ["from torchgate import script"]
        for name, text in scripts.items():
            project.write(f"{name}.py", start + textwrap.dedent(text))
            own = {"virtual": chip} if chip else {"timing": False}
            declared.append(f"script('{name}.py', **{own | (options or {}).get(name, {})})")
        project.write("workloads/all.py", "\n".join(declared))
        python = ("--python", CUDA_TORCH) if chip == "h100" else ()
        project.torchgate("run", "-o", "before.json", *python, expect=0, offline=True)
        project.cli("update", "before.json")
        project.torchgate("run", "-o", "after.json", *python, env={"NEW": "1"}, offline=True)
        self.done = project.cli("check", "after.json", "--format", "json")
        self.before, self.after = project.measured("before.json"), project.measured("after.json")

    def failing(self, name):
        return self.done.findings(name, "regression", "error", "new")

    def samples(self, name):
        return tuple(each[name]["cost"].get("samples") for each in (self.before, self.after))

    def row(self, name):
        return next(e["estimate"] for e in self.done.report["workloads"] if e["workload"] == name)
