"""Checks each edit in jobs/edits.yaml against its job's baseline, and counts the right verdicts."""

import argparse
import shlex
import tempfile
import time
from collections import Counter
from pathlib import Path

import yaml
from real_jobs import JOBS, after_edit, team_project

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    about = "has a virtual environment NAME for each requirements/jobs-NAME.txt"
    parser.add_argument("--environments", type=Path, required=True, help=about)
    parser.add_argument("--repositories", type=Path, required=True, help="has each OWNER/NAME")
    parser.add_argument("-k", default="", help="only the edits with this in 'JOB: EDIT'")
    parser.add_argument("--keep", type=Path, help="work in this folder, and leave it")
    given = parser.parse_args()
    jobs, edits = (yaml.safe_load((JOBS / f"{n}.yaml").read_text()) for n in ("jobs", "edits"))
    counts: Counter[tuple[str, str]] = Counter()
    print("| Job | Edit | Label | Verdict | Seconds |")
    for number, (title, labelled) in enumerate(edits.items(), 1):
        chosen = [
            (label, name, edit)
            for label, own in labelled.items()
            for name, edit in own.items()
            if given.k in f"{title}: {name}"
        ]
        if not chosen:
            continue
        job = jobs[title]
        python = str(given.environments / job["python"] / "bin/python")
        with tempfile.TemporaryDirectory() as scratch:
            root = (given.keep or Path(scratch)) / str(number) / "team"
            team = team_project(job, root, python, given.repositories)
            declared = f"script({shlex.join(shlex.split(job['line']))!r}, virtual='h100')"
            team.write("workloads/job.py", f"from torchgate import script\n\n{declared}\n")
            team.torchgate("update", "--python", python, allowed=(0,))
            team.commit()
            for label, name, edit in chosen:
                began = time.monotonic()
                verdict, is_located = after_edit(team, edit, python, name)
                verdict += " at its line" * is_located
                counts[label, verdict] += 1
                seconds = time.monotonic() - began
                print(f"| {title} | {name} | {label} | {verdict} | {seconds:.0f} |", flush=True)
    for (label, verdict), count in sorted(counts.items()):
        print(f"{label}, {verdict}: {count}")
