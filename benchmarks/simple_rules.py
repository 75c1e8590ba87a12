"""Scores two simple gates on the cases, for comparison with score_cases.py."""

import json
from pathlib import Path

from common import project, row
from score_cases import write_side

from torchgate.model.names import DYNAMO_INPUT_SYNC

MAIN_COUNTS = ("compiles", "executions", "host_syncs", "transfers_to_device", DYNAMO_INPUT_SYNC)


def main_counts(steady: dict) -> dict[str, int]:
    series = {name: steady["counts"][name] for name in MAIN_COUNTS} | steady["fallback_ops"]
    return {name: sum(values) for name, values in series.items()}


def any_counter(steady: dict) -> dict[str, int]:
    return {name: sum(values) for name, values in steady["counters"].items()} | main_counts(steady)


if __name__ == "__main__":
    files = sorted(Path(__file__).with_name("cases").glob("*.py"))
    cases = {path.stem: path for path in files}
    sides = []
    with project() as place:
        (place.root / "workloads").mkdir()
        for side in ("before", "after"):
            write_side(place.root, cases, side)
            snapshot = json.loads(place.torchgate("run", "--no-timing", "--no-trace", "-o", "-"))
            sides.append({each["name"]: each["steady"] for each in snapshot["workloads"]})
    for rule in (main_counts, any_counter):
        flagged = [
            name
            for name in cases
            if any(n > rule(sides[0][name]).get(k, 0) for k, n in rule(sides[1][name]).items())
        ]
        harmless = sum(name.startswith("ok_") for name in flagged)
        row(rule.__name__, f"caught {len(flagged) - harmless}, harmless flagged {harmless}")
