"""Runs the cases on an eager device, such as cpu or cuda, and lists what each one raises.

Faults that only a lazy tensor has, such as a recompile or a fallback, are none here.
"""

import sys
from pathlib import Path

from common import project, row
from score_cases import as_workload, first_lines

if __name__ == "__main__":
    device = sys.argv[1] if sys.argv[1:] else "cpu"
    files = sorted(Path(__file__).with_name("cases").glob("*.py"))
    cases = [path for path in files if "torch_xla" not in path.read_text()]
    with project() as place:
        culprits = {}
        for side in ("before", "after"):
            for case in cases:
                source, culprits[case.stem] = as_workload(case, side, case.stem)
                source = source.replace('"xla"', repr(device)).replace('"openxla"', '"aot_eager"')
                place.write(f"workloads/{case.stem}.py", source)
            if side == "before":
                place.torchgate("update", "--no-timing")
                row("Findings when unchanged", len(place.findings("--no-timing")))
        found = [each for each in place.findings("--no-timing") if each["status"] == "regression"]
    for name, line in culprits.items():
        own = [each for each in found if each["workload"] == name]
        located = (f"workloads/{name}.py", line) in first_lines(own)
        row(name, ", ".join(each["rule"] for each in own) + (" (located)" if located else ""))
