"""Takes public training jobs from their launch lines through `init`, `update` and `check`.

Each check runs in a clean clone, which has neither weights nor data. jobs/jobs.yaml lists the jobs.
Nothing is downloaded, so run this where there is no network but loopback.

Nine take under 120 seconds and 4 GiB. nanochat's loader tokenizes and packs two evaluations' data
in Python, litgpt tokenizes its data set in processes of its own at each start, and a job on XLA
starts twice. nanochat's peak memory differed by 384 KiB of 27 GiB between two runs, which `init`
reports as a difference.

Four lines have an addition. Three set `USE_HUB_KERNELS=NO`, since the benchmark has no network. The
TPU job turns pinning off, which fails without torchgate too when JAX is installed.

With `load_format="dummy"`, vLLM next needs CUDA's full headers to build FlashInfer's sampler, and
its engine runs in another process, which is an error. With `enforce_eager=True`,
`VLLM_USE_FLASHINFER_SAMPLER=0` and `VLLM_ENABLE_V1_MULTIPROCESSING=0` too, `profile` gives a
report, in which 9.5% of the device's time has no model.
"""

import argparse
import json
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import yaml
from common import ENVIRON, Project, cpu_seconds

JOBS = Path(__file__).with_name("jobs")
ENVIRON |= {"WANDB_MODE": "disabled", "YOLO_OFFLINE": "true", "HF_HUB_DISABLE_TELEMETRY": "1"}
ENVIRON |= {"HF_UPDATE_DOWNLOAD_COUNTS": "0", "VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1"}


def team_project(job: dict[str, Any], root: Path, python: str, repositories: Path) -> Project:
    root.mkdir(parents=True)
    if "checkout" in job:
        name, commit, *folder = job["checkout"]
        git = "git", "-C", repositories / name
        only = job.get("paths", ())
        archive = subprocess.check_output([*git, "archive", f"{commit}:{''.join(folder)}", *only])
        subprocess.run(["tar", "-x", "-C", root], input=archive, check=True)
    team, ignored = Project(root), root / ".gitignore"
    if "trainer.py" in job["line"]:
        shutil.copy(JOBS / "trainer.py", root)
    for name, text in job.get("files", {}).items():
        team.write(name, text)
    patterns = "/data/", "*.safetensors", *job.get("ignored", ())
    team.write(
        ".gitignore", "\n".join([ignored.read_text() if ignored.exists() else "", *patterns, ""])
    )
    team.run(python, "-B", str(JOBS / "prepare.py"), job["prepare"])
    team.commit()
    return team


def after_edit(clone: Project, edit: list[str], python: str, name: str = "") -> tuple[str, bool]:
    """The verdict, and whether a regression names an edited line among its first three."""
    file, old, new = map(str, edit)
    text = (clone.root / file).read_text()
    line = text[: text.index(old)].count("\n") + 1
    clone.write(file, text.replace(old, new, 1))
    report = json.loads(
        clone.torchgate("check", "--format", "json", "--python", python, allowed=(0, 1, 3))
    )
    clone.write(file, text)
    clone.write(f"../{name or report['verdict']}.json", json.dumps(report))
    failing = (each for each in report["findings"] if each["status"] == "regression")
    places = [(at["file"], at["line"]) for each in failing for at in each["locations"][:3]]
    added = range(line, line + max(new.count("\n") - old.count("\n"), 1))
    return report["verdict"], any((file, each) in places for each in added)


def measure(job: dict[str, Any], folder: Path, given: argparse.Namespace) -> str:
    python = str(given.environments / job["python"] / "bin/python")
    team = team_project(job, folder / "team", python, given.repositories)
    options = "--python", python, "--virtual", job.get("chip", "h100"), *job.get("options", ())
    if given.only_prepare:
        return shlex.join(["torchgate", "profile", *options, "--", *shlex.split(job["line"])])
    said = team.torchgate("init", *options, *shlex.split(job["line"]), allowed=(0,))
    print(said, file=sys.stderr, flush=True)
    team.torchgate("update", "--python", python, allowed=(0,))
    team.commit()
    team.run("git", "clone", "--quiet", ".", str(folder / "clone"))
    clone, before = Project(folder / "clone"), cpu_seconds()
    check = sys.executable, "-m", "torchgate", "check", "--format", "json", "--python", python
    report, _, memory = clone.capped(8 << 30, *check)
    cost = f"{cpu_seconds() - before:.0f} | {memory / 2**30:.1f}"
    cells = [str("A clean clone gives" in said), json.loads(report)["verdict"], cost]
    if "harmful" in job:
        verdict, is_located = after_edit(clone, job["harmful"], python)
        cells.append(f"{verdict}, {'at its line' if is_located else 'elsewhere'}")
        cells.append(after_edit(clone, job["harmless"], python)[0])
    return " | ".join(cells)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", default="jobs.yaml", help="or others.yaml")
    about = "has a virtual environment NAME for each requirements/jobs-NAME.txt"
    parser.add_argument("--environments", type=Path, required=True, help=about)
    parser.add_argument("--repositories", type=Path, required=True, help="has each OWNER/NAME")
    parser.add_argument("-k", default="", help="only the jobs with this in their names")
    parser.add_argument("--keep", type=Path, help="work in this folder, and leave it")
    parser.add_argument("--only-prepare", action="store_true", help="print each job's command")
    arguments = parser.parse_args()
    print("| Job | Proved | Check | CPU s | GiB | Harmful edit | Harmless edit |")
    for number, (title, own) in enumerate(
        yaml.safe_load((JOBS / arguments.jobs).read_text()).items(), 1
    ):
        with tempfile.TemporaryDirectory() as scratch:
            try:
                if arguments.k in title:
                    place = (arguments.keep or Path(scratch)) / str(number)
                    print(f"| {title} | {measure(own, place, arguments)} |", flush=True)
            except SystemExit as stopped:
                print(f"| {title} | stopped |\n{stopped}", flush=True)
