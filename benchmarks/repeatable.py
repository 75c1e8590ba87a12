"""Measures scripts with threads, workers, entropy and clocks many times, beside a load."""

import argparse
import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from common import project, row

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import chancy_scripts

BURSTS = "import random, time\nwhile True:\n sum(range(random.randrange(10**7)))\n time.sleep(0.05)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    seen: dict[str, list[dict]] = defaultdict(list)
    with project() as scratch, subprocess.Popen([sys.executable, "-c", BURSTS]) as load:
        try:
            for name, text in chancy_scripts.files().items():
                scratch.write(name, text)
            for _ in range(parser.parse_args().runs):
                scratch.torchgate("run", allowed=(0,))
                for each in json.loads((scratch.root / "snapshot.json").read_text())["workloads"]:
                    each["cost"].pop("input_time", None)  # The host's CPU time is measured.
                    seen[each["name"]].append(each | {"input": None})
        finally:
            load.kill()
    for name, results in seen.items():
        keys = {key for each in results for key in each}
        differing = sorted(k for k in keys if any(e.get(k) != results[0].get(k) for e in results))
        same = max(map(results.count, results))
        row(name, f"{same} of {len(results)} identical {', '.join(differing)}".strip())


if __name__ == "__main__":
    main()
