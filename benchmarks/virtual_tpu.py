"""The virtual TPU: torch_xla's examples, Llama 3 8B, torchprime's set-ups and two kernels.

Run it in a network namespace, as in `unshare -n python virtual_tpu.py llama`.
"""

import argparse
import json
import shutil
import sys
from pathlib import Path
from typing import Any

import common
import yaml
from common import HEADER, Project, cpu_seconds, project, row

GIB = 2**30
TORCHGATE = sys.executable, "-m", "torchgate"
# These files are modules, which another example imports or is given by name.
MODULES = ("decoder_only_model.py", "scan/decoder_with_scan.py")
SCANNED = "train_decoder_only_base.py scan.decoder_with_scan.DecoderWithScan"
OPTIONS: dict[str, dict[str, object]] = {
    "scan/scan_examples.py": {"step": "torch_xla.experimental.scan:scan", "warmup": 1, "steps": 1},
}
KERNELS = """
def ones(device, *shape):
    return torch.ones(shape, dtype=torch.bfloat16, device=device)

@workload(virtual="v5e-1")
def matmul(device):
    a, b = ones(device, 8192, 8192), ones(device, 8192, 8192)
    return lambda: a @ b

@workload(virtual="v6e-1")
def add(device):
    a, b = ones(device, 32768, 32768), ones(device, 32768, 32768)
    return lambda: a + b
"""
# Means from e2e_testing/step_time_bounds.yaml in AI-Hypercomputer/torchprime, in mid-2025. The last
# two are from its models' README.
PUBLISHED_SECONDS = {
    "splash": 2.407,
    "flash": 2.735,
    "offload": 2.801,
    "mixtral": 3.146,
    "flash_2d": 3.338,
    "two_slices": 3.959,
    "pod_8b": 4.741,
    "pod_70b": 19.277,
}
LIMITS = {"matmul": 2 * 8192**3 / 197e12, "add": 3 * 2 * 32768**2 / 1638e9}


def cost_of(scratch: Project, name: str) -> dict[str, Any]:
    return yaml.safe_load(next(scratch.root.glob(f"baselines/*/{name}.yaml")).read_text())["cost"]


def measured(scratch: Project, *arguments: str) -> tuple[str, str]:
    """A command's output, and what it took."""
    before = cpu_seconds()
    output, seconds, memory = scratch.capped(8 * GIB, *TORCHGATE, *arguments)
    return output, f"{cpu_seconds() - before:.0f} | {seconds:.0f} | {memory / GIB:.2f}"


def forget_programs() -> None:
    shutil.rmtree(Path(common.ENVIRON["XDG_CACHE_HOME"], "torchgate/programs"), ignore_errors=True)


def examples(given: argparse.Namespace) -> None:
    """Each is profiled with no program in the cache."""
    folder = given.xla / "examples"
    found = sorted(str(each.relative_to(folder)) for each in folder.rglob("*.py"))
    print("| Script | Step ms | Device GiB | Collectives | CPU s | s | Host GiB |")
    for command in (*(each for each in found if each not in MODULES), SCANNED):
        if given.k not in command:
            continue
        with project() as scratch:
            shutil.copytree(folder, scratch.root, symlinks=True, dirs_exist_ok=True)
            options = {"name": "job", "virtual": given.chip, **OPTIONS.get(command, {})}
            scratch.write(
                "workloads/job.py",
                f"import torchgate\ntorchgate.script({command!r}, **{options!r})\n",
            )
            forget_programs()
            _, took = measured(scratch, "run", "-o", "snapshot.json")
            result = json.loads((scratch.root / "snapshot.json").read_text())["workloads"][0]
        if problem := (result["error"] or {}).get("message") or result.get("unavailable"):
            row(command, problem)
            continue
        cost = result["cost"]
        figures = f"{cost['step_time'] * 1e3:.3g} | {cost['device_memory'] / GIB:.2f}"
        row(command, f"{figures} | {cost['collectives']:g} | {took}")


def llama(given: argparse.Namespace) -> None:
    with project() as scratch:
        shutil.copytree(Path(__file__).with_name("tpu"), scratch.root / "workloads")
        file = scratch.root / "workloads/llama_fsdp.py"
        source = file.read_text()
        forget_programs()
        print("| Llama 3 8B on v6e-16 | CPU s | s | Host GiB |")
        row("Cold", measured(scratch, "update", str(file))[1])
        row("Warm", measured(scratch, "check", str(file))[1])
        print(cost_of(scratch, "llama_fsdp"))
        for switch in ("SHARD_WEIGHTS", "REMATERIALISE"):
            file.write_text(source.replace(f"{switch} = True", f"{switch} = False"))
            print(measured(scratch, "check", str(file))[0], flush=True)


def torchprime(given: argparse.Namespace) -> None:
    with project() as scratch:
        shutil.copytree(Path(__file__).with_name("tpu"), scratch.root / "workloads")
        scratch.write("torchgate.yml", "chips: {v6e-two-slices: {like: v6e-4, slices: 2}}")
        for name, seconds in PUBLISHED_SECONDS.items():
            if given.k in name:
                scratch.torchgate("update", "--no-trace", "workloads/torchprime.py", "-k", name)
                cost = cost_of(scratch, name)
                error = cost["step_time"] / seconds - 1
                row(name, f"{seconds} s | {cost['step_time']} s | {error:+.0%} | {cost}")


def kernels(_: argparse.Namespace) -> None:
    with project() as scratch:
        scratch.write("workloads/kernels.py", HEADER + KERNELS)
        scratch.torchgate("update")
        for name, limit in LIMITS.items():
            row(name, f"{cost_of(scratch, name)['device_time'] / limit:.4f} times the limit")


if __name__ == "__main__":
    parts = {each.__name__: each for each in (examples, llama, torchprime, kernels)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--xla", type=Path, help="a checkout of pytorch/xla at v2.9.0")
    parser.add_argument("--chip", default="v6e-16", help="for the examples")
    parser.add_argument("-k", default="", help="only the examples with this in their paths")
    arguments = parser.parse_args()
    with project() as cache:
        common.ENVIRON["XDG_CACHE_HOME"] = str(cache.root)
        cache.write("workloads/kernels.py", HEADER + KERNELS)
        cache.torchgate("list")  # Builds the plugin.
        parts[arguments.part](arguments)
