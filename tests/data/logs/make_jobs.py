"""Writes jobs.json.xz: what torch_xla reports after each of 8 steps. Run with PJRT_DEVICE=CPU.

A key is "JOB CLEARED FORM". The job clears after each report, or `once` after the second.
"""

import json
import lzma
import multiprocessing
from pathlib import Path

import torch
import torch_xla
import torch_xla.debug.metrics as met

# The steps in which each job reads a value and falls back.
JOBS = {
    "good": (),
    "twin": (),
    "bad": range(8),
    "spike": (4,),
    "late": range(4, 8),
    "alt": range(1, 8, 2),
    "recompile": (),
    "nosync": range(8),
    "dynonly": (),
}


def run(job, cleared):
    x = torch.ones(8, 8).to("xla")
    compiled = torch.compile(lambda t: t.sin() + 1, backend="openxla", dynamic=False)
    alive, full, short = {}, "", ""
    for step in range(8):
        if job == "dynonly":
            alive["output"] = compiled(x)
        else:
            x = (x + torch.randn(8, 8).to("xla")).tanh()
        if job == "recompile":
            alive["growing"] = torch.ones(step + 1).to("xla") * 2
        if step in JOBS[job]:
            x.sum().item()
            torch.bincount(torch.ones(3, dtype=torch.long).to("xla"))
        if job not in ("nosync", "dynonly"):
            torch_xla.sync(wait=True)
        full += met.metrics_report() + "\n"
        short += met.short_metrics_report() + "\n"
        if (cleared, step) == ("once", 1):
            met.clear_all()
        elif cleared not in ("never", "once"):
            getattr(met, f"clear_{cleared}")()
    return {f"{job} {cleared} full": full, f"{job} {cleared} short": short}


if __name__ == "__main__":
    ways = ("never", "all", "counters", "metrics", "once")
    runs = [(job, cleared) for job in JOBS for cleared in ways[: 1 if job == "dynonly" else 5]]
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        logs = {key: log for each in pool.starmap(run, runs, 1) for key, log in each.items()}
    Path(__file__).with_name("jobs.json.xz").write_bytes(lzma.compress(json.dumps(logs).encode()))
