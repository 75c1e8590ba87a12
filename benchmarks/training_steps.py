"""Published steps on server GPUs against their estimates. Nothing is fitted to any of them.

--record runs each on a virtual GPU and keeps its trace. Without it, the traces are priced.
"""

import argparse
import csv
import math
import shutil
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy
import recorded
import virtual_scripts
from common import Project, project, row

from torchgate.formats import chips

WORKLOADS = Path(__file__).with_name("steps")
# Tokens a second, from torchtune's README, for 2 sequences of 4,096.
TORCHTUNE = {
    "packed": 7075,
    "compile": 8998,
    "chunked": 9174,
    "checkpointing": 7210,
    "optimizer_in_backward": 7309,
    "offloading": 7301,
    "8_bit": 6960,
    "lora": 8210,
    "qlora": 8035,
}
GPT_FAST = {"bfloat16": 104.9, "int8": 155.58, "int4": 196.8}
# By ranks, batch and change: tokens a second on each GPU, The first six are from torchtitan's
# benchmarks, for sequences of 8,192. The others are from torchao's float8nocompile, for 4,096. That
# does not say which H100s it had, so only its ratios are used.
TORCHTITAN = {
    (8, 2, "eager"): 5762,
    (8, 2, "compile"): 6667,
    (8, 2, "float8"): 8532,
    (128, 2, "eager"): 5605,
    (128, 2, "compile"): 6514,
    (128, 2, "float8"): 8380,
    (8, 1, "none"): 5339.0,
    (8, 1, "layers"): 4882.4,
    (8, 1, "full"): 4502.0,
}
TITAN_FLAGS = {
    "eager": "",
    "compile": "--training.compile",
    "float8": "--training.compile --float8.enable_float8_linear "
    "--float8.enable_fsdp_float8_all_gather --float8.precompute_float8_dynamic_scale_for_fsdp",
    "none": "--activation_checkpoint.mode none",
    "layers": "--activation_checkpoint.selective_ac_option 2",
    "full": "--activation_checkpoint.mode full",
}
# Each log holds its script. Seconds for a step on 8 H100s.
NANOGPT = {
    "adam": ("2024-10-29_Optimizers/95a9fd44*.txt", 0.1386),
    "muon": ("2024-10-29_Optimizers/8d6193f4*.txt", 0.1420),
}
CHANGES = {
    **dict.fromkeys(("layers", "full", "offloading"), "checkpointing"),
    **dict.fromkeys(("optimizer_in_backward", "8_bit"), "optimizer"),
    **dict.fromkeys(("float8", "qlora"), "precision"),
    **dict.fromkeys(("chunked", "lora"), "others"),
}
POLICY = virtual_scripts.POLICY + "  a100-330: {like: a100, power: 330 W}\n"


class Step(NamedTuple):
    name: str
    group: str
    seconds: float
    # The step that it differs from by one change, and what that is.
    beside: str = ""
    change: str = ""
    # The chip to price it on, if not the one that it ran on.
    chip: str = ""

    @property
    def key(self) -> str:
        return f"{self.name} {self.chip}".strip()


def published(root: Path) -> Iterator[Step]:
    folder = root / "NVIDIA/cudnn-frontend-2025/benchmark/Llama-3.2-1B-Training/artifacts"
    for chip in ("h200", "b200"):
        with (folder / f"{chip}_training_timing.csv").open() as file:
            for r in csv.DictReader(file):
                backend, length = r["backend"].partition("_")[0].lower(), r["seq_len"]
                other = f"llama flash {length}", "attention"
                if backend == "flash":
                    other = ("llama flash 2048", "batch") if length != "2048" else ("", "")
                beside = other[0] and f"{other[0]} {chip}", other[1], chip
                yield Step(
                    f"llama {backend} {length}", f"Llama 1B, {chip}", float(r["time"]), *beside
                )
    for before, (name, rate) in zip(("", *TORCHTUNE), TORCHTUNE.items(), strict=False):
        beside = before and f"torchtune {before}"
        change = CHANGES.get(name, name)
        yield Step(f"torchtune {name}", "torchtune, a100", 8192 / rate, beside, change)
    for name, (_, seconds) in NANOGPT.items():
        beside = "nanogpt adam" * (name != "adam")
        yield Step(f"nanogpt {name}", "modded-nanogpt, h100", seconds, beside, "optimizer")
    earlier = {"compile": "eager", "float8": "compile", "layers": "none", "full": "layers"}
    for (ranks, batch, change), rate in TORCHTITAN.items():
        group = "torchtitan, h100 at 500 W" * (batch == 2)
        kind = CHANGES.get(change, change)
        beside = f"torchtitan {ranks} {earlier[change]}" if change in earlier else ""
        yield Step(f"torchtitan {ranks} {change}", group, 4096 * batch**2 / rate, beside, kind)
    for name, rate in GPT_FAST.items():
        beside = "gpt-fast bfloat16" * (name != "bfloat16")
        yield Step(f"gpt-fast {name}", "gpt-fast, a100 at 330 W", 1 / rate, beside, "precision")


def prepare(scratch: Project, root: Path, program: str, python: str) -> None:
    def script(name: str, command: str, **options: object) -> str:
        own = {"name": name, "warmup": 2, "steps": 1, "phase_budget": 0, "timeout": 900} | options
        return f"import torchgate\ntorchgate.script({command!r}, **{own!r})\n"

    checkout = {"gpt_fast": "meta-pytorch/gpt-fast", "torchtitan": "pytorch/torchtitan-2024"}
    if program in checkout:
        shutil.copytree(root / checkout[program], scratch.root, dirs_exist_ok=True)
    declared = ""
    if program == "torchtitan":
        virtual_scripts.make_data(scratch, "published", "", python)
        for ranks, batch, change in TORCHTITAN:
            command = f"{virtual_scripts.PUBLISHED[:-1]}{batch} {TITAN_FLAGS[change]}"
            command += f" --training.seq_len {4096 * batch}"
            options = virtual_scripts.titan(ranks, "PYTORCH_CUDA_ALLOC_CONF")
            declared += script(f"torchtitan {ranks} {change}", command, **options)
    elif program == "nanogpt":
        header = numpy.array([20240520, 1, 1 << 24, *[0] * 253], "i4").tobytes()
        (data := scratch.root / "data/fineweb10B").mkdir(parents=True)
        for split in ("train", "val"):
            (data / f"fineweb_{split}_000001.bin").write_bytes(header + bytes(2 << 24))
        for name, (log, _) in NANOGPT.items():
            text = next(root.glob(f"KellerJordan/modded-nanogpt/records/*/{log}")).read_text()
            # It also logs what nvidia-smi prints.
            code = text.split("\n" + "=" * 100)[0].lstrip("=").replace("'nvidia-smi'", "'true'")
            scratch.write(f"{name}.py", code)
            declared += script(f"nanogpt {name}", f"{name}.py", virtual="h100", ranks=8)
    else:
        declared = (WORKLOADS / f"{program}.py").read_text()
    scratch.write("workloads/steps.py", declared)
    scratch.write("torchgate.yml", POLICY)


def report(root: Path, folder: Path, plot: Path | None) -> None:
    steps, estimates = {each.key: each for each in published(root)}, {}
    print("| Step | Measured s | Estimated s | Error |")
    for key, each in steps.items():
        if own := recorded.load(folder, each.name):
            estimates[key] = own.cost(chips.listed().get(each.chip))["step_time"]
            error = estimates[key] / each.seconds - 1
            row(key, f"{each.seconds:.4g} | {estimates[key]:.4g} | {error:+.1%}")
        else:
            row(key, "did not run")
    groups, changes = defaultdict(list), defaultdict(list)
    for key, estimate in estimates.items():
        each = steps[key]
        groups[each.group] += [(each.seconds, estimate)] * bool(each.group)
        if each.beside in estimates:
            real = each.seconds / steps[each.beside].seconds
            changes[each.change].append((real, estimate / estimates[each.beside]))
    training = [e for name, own in groups.items() if "gpt-fast" not in name for e in own]
    print("\n| Steps | Count | Median error | Median ratio | Least and most |")
    for name, own in (*((k, v) for k, v in groups.items() if v), ("All training", training)):
        row(name, _summary(own))
    row(
        "Real over estimate, 10th and 90th",
        numpy.quantile([a / b for a, b in training], (0.1, 0.9)),
    )
    every = [each for own in changes.values() for each in own]
    print("\n| Change | Pairs | Median error | Median ratio | Least and most | Right sign |")
    for name, own in (*changes.items(), ("All changes", every)):
        signs = [(a > 1) == (b > 1) for a, b in own if abs(math.log(a)) > math.log(1.03)]
        row(name, f"{_summary(own)} | {sum(signs)} of {len(signs)}")
    if plot:
        draw({name: own for name, own in groups.items() if own}, plot)


def _summary(pairs: list[tuple[float, float]]) -> str:
    errors = [estimate / real - 1 for real, estimate in pairs]
    middle = f"{statistics.median(map(abs, errors)):.1%} | {1 + statistics.median(errors):.2f}"
    return f"{len(pairs)} | {middle} | {min(errors):+.0%}, {max(errors):+.0%}"


def draw(groups: dict[str, list[tuple[float, float]]], file: Path) -> None:
    from matplotlib import pyplot

    figure, plot = pyplot.subplots(figsize=(8, 4.3), layout="constrained")
    plot.axhspan(-10, 10, color="0.9", label="within 10%")
    for name, own in groups.items():
        plot.semilogx([a for a, _ in own], [100 * (b / a - 1) for a, b in own], "o", label=name)
    plot.set(xlabel="measured seconds for a step", ylabel="error of the estimate, %")
    figure.legend(loc="outside right upper")
    figure.savefig(file, dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repositories", type=Path, help="has the checkouts, under OWNER/NAME")
    parser.add_argument("folder", type=Path, help="keeps the traces")
    programs = "llama_1b", "torchtune_ladder", "gpt_fast", "nanogpt", "torchtitan"
    parser.add_argument("--record", nargs="+", choices=programs, default=())
    parser.add_argument("-k", default="", help="only the workloads with this in their names")
    parser.add_argument("--python", default=sys.executable, help="has requirements/benchmarks.txt")
    parser.add_argument("--plot", type=Path, help="draw the errors here")
    given = parser.parse_args()
    for program in given.record:
        with project() as scratch:
            prepare(scratch, given.repositories, program, given.python)
            chosen = ("-k", given.k) if given.k else ()
            recorded.record(scratch, given.folder, "--python", given.python, *chosen)
    if not given.record:
        report(given.repositories, given.folder, given.plot)
