"""Calibrates the H100 on each public profiler trace, and prices every other one with that."""

import argparse
import statistics
from dataclasses import replace
from pathlib import Path

from common import row
from kernel_timings import CHIPS, trace_files

from torchgate.analysis.calibration import calibrated
from torchgate.formats import profiler_trace


def main(root: Path) -> None:
    chip, traces = CHIPS["h100"], {e: profiler_trace.read(e).ops for e in trace_files(root)}
    found = {file: calibrated(ops, chip) for file, ops in traces.items()}
    errors: dict[str, list[float]] = {"The same program": [], "Another program": []}
    for file, own in found.items():
        corrected = replace(chip, corrections=tuple(own.corrections.items()))
        left_out = sum(own.left_out.values())
        share = left_out / (left_out + own.total.measured)
        row(file.name[-50:], f"{own.total.error:+.1%} before, and {share:.0%} not priced")
        for other in traces.keys() - {file}:
            is_same = all("modded-nanogpt" in str(each) for each in (file, other))
            error = calibrated(traces[other], corrected).total.error
            errors["The same program" if is_same else "Another program"].append(abs(error))
    print("| Priced trace | Pairs | Within 5% | Median error | Largest |")
    for name, own in errors.items():
        within = sum(each <= 0.05 for each in own)
        row(name, f"{len(own)} | {within} | {statistics.median(own):.1%} | {max(own):.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repositories", type=Path, help="has the checkouts, under OWNER/NAME")
    main(parser.parse_args().repositories)
