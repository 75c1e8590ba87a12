"""The virtual TPU at full size, and how it agrees with XLA's CPU backend.

Run it where there is no network: `unshare --net --map-root-user python virtual_tpu.py llama`.
"""

import argparse
import json
import shutil
import sys
from pathlib import Path

import score_cases
import yaml
from common import Project, project, row

HERE = Path(__file__).parent
GIB = 2**30
PUBLISHED_SECONDS = 2.735


def capped(place: Project, *arguments: str) -> tuple[str, str]:
    command = (sys.executable, "-m", "torchgate", *arguments, "--cache", options.cache or ".cache")
    out, seconds, memory = place.capped(options.limit * GIB, *command)
    return f"{seconds:.0f} s, {memory / GIB:.1f} GiB", out


def with_models(place: Project, file: str) -> Path:
    shutil.copytree(HERE / "tpu", place.root / "workloads", ignore=shutil.ignore_patterns("[a-z]*"))
    return Path(shutil.copy(HERE / "tpu" / file, place.root / "workloads"))


def stored_cost(place: Project, name: str) -> dict[str, float]:
    (file,) = place.root.glob(f"baselines/*/{name}.yaml")
    return yaml.safe_load(file.read_text())["cost"]


def llama(place: Project) -> None:
    file = with_models(place, "llama_fsdp.py")
    row("Cold cache", capped(place, "update")[0])
    row("Its figures", stored_cost(place, "llama_fsdp"))
    row("Warm cache", " ".join(capped(place, "check")))
    source = file.read_text()
    for switch in ("SHARD_WEIGHTS", "REMATERIALISE"):
        file.write_text(source.replace(f"{switch} = True", f"{switch} = False"))
        row(f"{switch} = False", "\n".join(capped(place, "check")))


def torchprime(place: Project) -> None:
    """With two values of --layers, the estimate is continued along their line to 32 layers."""
    file = with_models(place, "torchprime.py")
    source, seconds = file.read_text(), {}
    for layers in options.layers:
        file.write_text(source.replace("layers=32", f"layers={layers}"))
        row(f"{layers} layers", capped(place, "update", "-k", "flash")[0])
        row("Its figures", cost := stored_cost(place, "flash"))
        seconds[layers] = cost["device_time"]
    few, many = min(seconds), max(seconds)
    slope = (seconds[many] - seconds[few]) / max(many - few, 1)
    estimate = seconds[many] + (32 - many) * slope
    row("Estimate and error", f"{estimate:.3f} s, {estimate / PUBLISHED_SECONDS - 1:+.0%}")


def agreement(place: Project) -> None:
    cases = {f"w{n:02}": path for n, path in enumerate(sorted(options.cases.glob("*.py")))}
    (place.root / "workloads").mkdir()
    rules = []
    for flags in ((), ("--compile-for", "v6e-1", "--cache", options.cache or ".cache")):
        score_cases.write_side(place.root, cases, "before")
        place.torchgate("update", *flags, allowed=(0, 3))
        score_cases.write_side(place.root, cases, "after")
        report = place.torchgate("check", "--format", "json", *flags, allowed=(0, 1, 3))
        failing = [
            f for f in json.loads(report)["findings"] if f["status"] in ("regression", "error")
        ]
        rules.append({n: sorted({f["rule"] for f in failing if f["workload"] == n}) for n in cases})
    for name, case in cases.items():
        row(case.stem, " | ".join(", ".join(each[name]) or "passes" for each in rules))


PARTS = {part.__name__: part for part in (llama, torchprime, agreement)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--limit", type=float, default=12, help="GiB at which the run is ended")
    parser.add_argument("--layers", type=int, nargs="+", default=[32])
    parser.add_argument("--cases", type=Path, default=HERE / "cases")
    parser.add_argument("--cache", help="an absolute path, to keep the compiled programs")
    options = parser.parse_args()
    with project() as scratch:
        PARTS[options.part](scratch)
