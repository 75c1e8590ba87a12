"""Liger-Kernel's blocks, in Triton and in eager torch, against the times that it published.

Each runs from Liger's own benchmark script, at the commit that added its rows. fit_kernels.py fits
to the blocks whose name has an even CRC-32. This reports the errors on the others.
"""

import argparse
import csv
import statistics
import subprocess
import sys
import zlib
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

import recorded
from common import HEADER, Project, project, row

from torchgate.formats import chips

REVISION, TABLE = "ead96b61", "benchmark/data/all_benchmark_data.csv"
CHIPS = {each.label: name for name, each in chips.listed().items()}
EAGER = ("huggingface", "torch")
# Shorter times are mostly the host's.
LEAST_SECONDS = 0.3e-3
WORKLOADS = """
import json, runpy, sys, triton.testing

class Found(BaseException):
    pass

def found(*arguments, **keywords):
    raise Found(*arguments, keywords)

def declare(name, chip, folder, script, block, provider, x, settings):
    @workload(name=name, virtual=chip, warmup=1, steps=1, phase_budget=0, timeout=240)
    def measured(device):
        sys.path[:0] = [f"{folder}/benchmark/scripts", f"{folder}/src", folder]
        import utils

        def run(bench_test_fn, kernel_name, metric_name, **_):
            if (kernel_name, metric_name) == (block, "speed"):
                own = json.loads(settings).items()
                own = {k: eval(v) if str(v).startswith("torch.") else v for k, v in own}
                bench_test_fn(utils.SingleBenchmarkRunInput(x, provider, "full", own))

        utils.run_benchmarks, triton.testing.do_bench, sys.argv = run, found, [script]
        try:
            runpy.run_path(script, run_name="__main__")
        except Found as error:
            function, keywords = error.args

        def step():
            for tensor in keywords.get("grad_to_none") or ():
                tensor.grad = None
            function()

        return step
"""


class Block(NamedTuple):
    name: str
    chip: str
    x: int
    settings: str
    provider: str
    seconds: float
    timestamp: str

    @property
    def is_fitted(self) -> bool:
        return zlib.crc32(self.name.encode()) % 2 == 0

    @property
    def label(self) -> str:
        settings = zlib.crc32(self.settings.encode())
        return f"{self.name} {self.chip} {self.x} {settings:x} {self.provider}"


def git(liger: Path, *arguments: str) -> bytes:
    return subprocess.run(["git", "-C", liger, *arguments], capture_output=True).stdout


def pairs(liger: Path) -> list[tuple[Block, Block]]:
    """Liger's and eager torch's: for each block and chip, the two largest of its first sweep."""
    sweeps: dict[tuple[str, str], dict] = defaultdict(lambda: defaultdict(dict))
    for r in csv.DictReader(git(liger, "show", f"{REVISION}:{TABLE}").decode().splitlines()):
        is_wanted = (r["metric_name"], r["kernel_operation_mode"]) == ("speed", "full")
        if is_wanted and r["gpu_name"] in CHIPS:
            key = r["kernel_name"], CHIPS[r["gpu_name"]]
            given = int(r["x_value"]), r["extra_benchmark_config_str"], r["kernel_provider"]
            own = Block(*key, *given, float(r["y_value_50"]) / 1e3, r["timestamp"])
            sweeps[key][own.settings, own.x][own.provider] = own
    found = []
    for sweep in sweeps.values():
        first = next(iter(sweep))[0]
        for key in sorted(each for each in sweep if each[0] == first)[-2:]:
            fused = next((e for name, e in sweep[key].items() if name.startswith("liger")), None)
            eager = next((sweep[key][name] for name in EAGER if name in sweep[key]), None)
            found += [(fused, eager)] if fused and eager and eager.seconds > LEAST_SECONDS else []
    return found


def record(liger: Path, folder: Path, python: str) -> None:
    @cache
    def copied(scratch: Project, revision: str) -> list[Path]:
        listed = git(liger, "ls-tree", "-r", "--name-only", revision, "src", "test", "benchmark")
        for name in (each for each in listed.decode().splitlines() if each.endswith(".py")):
            scratch.write(f"{revision}/{name}", git(liger, "show", f"{revision}:{name}").decode())
        return sorted((scratch.root / revision / "benchmark/scripts").glob("benchmark_*.py"))

    with project() as scratch:
        calls = []
        for each in (each for pair in pairs(liger) for each in pair):
            if recorded.load(folder, each.label):
                continue
            added = git(liger, "log", "--format=%h", "-S", each.timestamp, REVISION, "--", TABLE)
            scripts = copied(scratch, revision := added.decode().split()[-1])
            name = each.name.removeprefix("fused_linear_").removesuffix("_token")
            own = [e for e in scripts if f'"{each.name}"' in e.read_text()]
            own = own or [e for e in scripts if e.stem.removeprefix("benchmark_") in name]
            script = str(own[0].relative_to(scratch.root)) if own else ""
            given = each.chip, revision, script, each.name, each.provider, each.x, each.settings
            calls.append(f"declare({each.label!r}, *{given})\n")
        scratch.write("workloads/blocks.py", HEADER + WORKLOADS + "".join(calls))
        recorded.record(scratch, folder, "--python", python)


def report(liger: Path, folder: Path) -> None:
    errors, times, missing = defaultdict(list), [], set()
    print("| Block | Eager over Triton: measured, estimated | Triton's error, eager's |")
    for pair in (each for each in pairs(liger) if not each[0].is_fitted):
        if not all(own := [recorded.load(folder, each.label) for each in pair]):
            missing.add(pair[0].name)
            continue
        fused, eager = (each.cost()["step_time"] for each in own)
        real, off = pair[1].seconds / pair[0].seconds, fused / pair[0].seconds - 1
        errors[pair[0].name].append(abs(eager / fused / real - 1))
        times += abs(off), abs(other := eager / pair[1].seconds - 1)
        label = f"{pair[0].name}, {pair[0].chip}, {pair[0].x}"
        row(label, f"{real:.2f}, {eager / fused:.2f} | {off:+.0%}, {other:+.0%}")
    by_block = [statistics.median(each) for each in errors.values()]
    row(f"Median error of the ratio, {len(errors)} blocks", f"{statistics.median(by_block):.1%}")
    row("Median error of a time", f"{statistics.median(times):.1%}")
    row("Did not run", ", ".join(sorted(missing)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("liger", type=Path, help="a clone of linkedin/Liger-Kernel")
    parser.add_argument("folder", type=Path, help="keeps the traces")
    parser.add_argument("--record", action="store_true", help="run what the folder lacks")
    parser.add_argument("--python", default=sys.executable, help="has requirements/benchmarks.txt")
    given = parser.parse_args()
    if given.record:
        record(given.liger.absolute(), given.folder, given.python)
    else:
        report(given.liger, given.folder)
