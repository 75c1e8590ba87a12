"""Two torch builds against each other, and instruction counts beside torch's own Timer."""

import argparse
import json
import sys
import time

from common import HEADER, Project, project, row

STATEMENTS = (
    "torch.empty((1,))",
    "torch.zeros((1,))",
    "torch.empty((1,)); torch.is_anomaly_enabled()",
)


def suite(options: str) -> str:
    return HEADER + "".join(
        f"@workload({options})\ndef s{n}():\n  def step():\n    {statement}\n  return step\n"
        for n, statement in enumerate(STATEMENTS)
    )


def two_builds(place: Project, older: str) -> None:
    place.write("workloads/suite.py", suite(""))
    for label, head, base in (("older", older, sys.executable), ("newer", sys.executable, older)):
        found = place.findings("-k", "s0", "--python", head, "--against-python", base)
        said = [
            f"{each['status']}: {each['message']}" for each in found if each["rule"] == "timing"
        ]
        row(f"The {label} torch as head", "; ".join(said))


def instructions(place: Project) -> None:
    place.write("workloads/suite.py", suite("instructions=True, timing=False"))
    start = time.perf_counter()
    runs = [json.loads(place.torchgate("run", "-o", "-"))["workloads"] for _ in range(2)]
    seconds = (time.perf_counter() - start) / 2
    first, second = ([each["instructions"] for each in run] for run in runs)
    drift = max(abs(b["total"] / a["total"] - 1) for a, b in zip(first, second, strict=True))
    plain, extra = first[0], first[2]
    added = [name for name in extra["functions"] if name not in plain["functions"]]
    row("Instructions of torch.empty((1,))", f"{plain['total']:,.0f}")
    row("Largest difference between two runs", f"{drift:.3%}")
    row("One more C call", f"{extra['total'] / plain['total'] - 1:+.1%}, new: {', '.join(added)}")
    row("Three statements, torchgate", f"{seconds:.0f} s")


def timer(place: Project) -> None:
    """Each call starts an interpreter under valgrind, so three take three times as long."""
    script = "from torch.utils.benchmark import Timer\n"
    script += f"Timer({STATEMENTS[0]!r}).collect_callgrind()"
    start = time.perf_counter()
    place.run(sys.executable, "-c", script)
    row("One statement, Timer.collect_callgrind", f"{time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("older", help="a Python with torch 2.8.0")
    given = parser.parse_args()
    with project() as scratch:
        two_builds(scratch, given.older)
        instructions(scratch)
        timer(scratch)
