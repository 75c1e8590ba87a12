"""Tests `sweep` and `profile --try-fixes` on public projects. Run it with no network but loopback.

fixes: the saving that was promised, against that of the printed edits.
batches: the largest batch, against timm's table of training on an RTX 3090.
seconds: how long a sweep of eager nanoGPT takes.
"""

import argparse
import json
import re
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import yaml
from common import Project, project, row
from real_jobs import JOBS, team_project
from timm_kernels import published

# timm starts at the first, and takes the next after running out of memory.
TIMM_BATCHES = (512, 384, 256, 192, 128, 96, 64, 48, 32, 24, 16, 12, 8, 6, 4, 3, 2, 1)
# Its steps are all alike.
ONE_STEP = "--warmup=1", "--steps=1", "--phase-budget=0"
TIMM_STEP = """
import sys, timm, timm.optim, torch
name, size, batch = sys.argv[1], *map(int, sys.argv[2:])
timm.layers.set_fused_attn(False)  # The table is from before torch had it.
model = timm.create_model(name).cuda()
optimizer = timm.optim.create_optimizer_v2(model, "sgd", 1e-4, foreach=False)
images = torch.empty(batch, 3, size, size, device="cuda")
while True:
    optimizer.zero_grad(set_to_none=False)
    with torch.autocast("cuda"):
        target = torch.zeros(batch, device="cuda", dtype=torch.long)
        torch.nn.functional.cross_entropy(model(images), target).backward()
    optimizer.step()
"""


def profile(team: Project, job: dict, python: str, *options: str) -> dict:
    given = "--virtual", "h100", "--python", python, "--format", "json", *options
    return json.loads(team.torchgate("profile", *given, "--", *shlex.split(job["line"])))


def seconds_of(found: dict) -> float:
    own = found["workloads"][0]
    return own["estimate"]["step_time"] + own["throughput"]["wait"]


def fixes(given: argparse.Namespace) -> None:
    for title, job in yaml.safe_load((JOBS / "fixes.yaml").read_text()).items():
        if given.k not in title:
            continue
        with tempfile.TemporaryDirectory() as scratch:
            team = team_project(job, Path(scratch, "team"), given.python, given.repositories)
            kept = given.keep / f"{title}.json"
            if not kept.exists():
                kept.write_text(json.dumps(profile(team, job, given.python, "--try-fixes")))
            found = json.loads(kept.read_text())
            tried = (each for each in found["findings"] if each["tried"])
            if not (best := max(tried, key=lambda each: each["seconds"], default=None)):
                row(title, "nothing helped")
                continue
            before, saved = seconds_of(found), ""
            for file, old, new in job.get("by_hand", ()):
                team.write(file, (team.root / file).read_text().replace(old, new))
            if "by_hand" in job:
                saved = f"{before - seconds_of(profile(team, job, given.python)):.4g}"
            row(title, f"{best['tried']} | {before:.4g} | {best['seconds']:.4g} | {saved}")


def batches(given: argparse.Namespace) -> None:
    """Only a model below the table's first batch shows where memory ends."""
    timm = given.repositories / "huggingface/pytorch-image-models"
    table = published(timm, ("rtx3090", "nchw", "training"))
    known = published(timm, ("rtx4090", "nchw", "eager"))
    names = sorted(each for each in table if each in known and table[each][0] < TIMM_BATCHES[0])
    with project() as scratch:
        shutil.copytree(timm / "timm", scratch.root / "timm")
        scratch.write("train.py", TIMM_STEP)
        chosen = names[:: len(names) // given.models][: given.models]
        for name in (each for each in chosen if re.search(given.k, each)):
            (real, size, _), line = table[name], ("train.py", name)
            options = "--virtual=rtx3090", "--param=batch=max", "--format=json", *ONE_STEP
            words = "sweep", *options, "--python", given.python, "--", *line, str(size), "{batch}"
            [run] = json.loads(scratch.torchgate(*words, allowed=(0, 3)))["runs"]
            ours = next(each for each in TIMM_BATCHES if each <= run["params"]["batch"])
            cells = real, ours, run["params"]["batch"], len(run["measured"]), *run["notes"]
            row(name, " | ".join(map(str, cells)))


def seconds(given: argparse.Namespace) -> None:
    job = yaml.safe_load((JOBS / "fixes.yaml").read_text())["nanoGPT, Shakespeare"]
    with tempfile.TemporaryDirectory() as scratch:
        team = team_project(job, Path(scratch, "team"), given.python, given.repositories)
        line = "train.py", "--compile=False", "--batch_size={batch}"
        options = "--virtual=a100,h100,h200", "--param=batch=max", "--output=table.txt"
        row("Seconds", round(team.seconds("sweep", *options, "--", *line)))
        print((team.root / "table.txt").read_text())


if __name__ == "__main__":
    parts = {each.__name__: each for each in (fixes, batches, seconds)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("repositories", type=Path, help="has each OWNER/NAME")
    parser.add_argument("--python", default=sys.executable, help="has the projects' packages")
    parser.add_argument("--keep", type=Path, default=Path(), help="keeps each job's first profile")
    parser.add_argument("-k", default="", help="only the jobs or models with this in their names")
    parser.add_argument("--models", type=int, default=20, help="how many of timm's")
    arguments = parser.parse_args()
    parts[arguments.part](arguments)
