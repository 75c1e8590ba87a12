"""Choosing a virtual chip, building its library, and the commands on top."""

import json
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import CUDA_TORCH, CURRENT_TORCH, ROOT, XLA_PYTHON, sources

from torchgate.formats import chips
from torchgate.measure.workers import host_memory, process
from torchgate.virtual import building
from torchgate.virtual.cuda import calls, launcher, records

GPUS = {name: chip for name, chip in chips.listed().items() if not chip.tpu}
TRAIN = """
import torch
assert torch.cuda.is_available()
with torch.device("cuda"):
    model = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(150)))
    batch, total = torch.randn(4096, 1024), 0
optimizer = torch.optim.SGD(model.parameters())
for number in range(1000):
    for _ in range(2):
        loss = model(batch).square().mean()
        loss.backward()
    # edit
    optimizer.step()
    optimizer.zero_grad()
"""


def test_a_script_is_gated_from_init_to_a_regression_against_its_base(project):
    project.write("train.py", TRAIN)
    failed = project.torchgate("profile", "--", "train.py", expect=3)
    assert "--virtual" in failed.out and "train.py:3" in failed.out
    project.torchgate("init", "--virtual", "RTX 4090", "--steps", "3", "train.py", expect=0)
    assert 'virtual="rtx4090"' in (project.root / "workloads/train_script.py").read_text()
    project.torchgate("update", expect=0)
    cost = project.baseline("cuda-virtual.rtx4090", "train")["cost"]
    assert cost["flops"] == 2 * (3 * 150 - 1) * 2 * 4096 * 1024**2
    assert cost["saved_bytes"] == 150 * 4096 * 1024 * 4
    assert cost["dispatched_ops"] > 2000
    project.write("torchgate.yml", "severities: {host_syncs: fail}")
    project.commit()
    for edit, rule, options in (
        ("total = total + loss", "leak", ()),
        ("if number % 3 == 0: print(loss.item())", "host-sync", ("--against", "HEAD")),
    ):
        project.write("train.py", TRAIN.replace("# edit", edit))
        [finding] = project.check(*options, expect=1).findings("train", "regression")
        assert (finding["rule"], sources(finding)[0]) == (rule, edit)


def test_each_chip_is_what_torch_sees_and_two_runs_agree(project):
    project.write(
        "torchgate.yml",
        "chips:\n  mine: {like: l4, memory: 10 GiB, capability: 7.5, label: My GPU}\n",
    )
    project.workloads(
        f"""
        table = torch.arange(4, device="cuda")
        def report(device):
            own = torch.cuda.get_device_properties(0)
            print("sees", own.name, own.major, own.minor, own.total_memory)
            x = torch.randn(1024, 1024, device=device)
            return lambda: (x @ x)[x[0] > torch.rand((), device=device)] * table.sum()
        for chip in {["mine", *GPUS]}:
            workload(virtual=chip, name=chip, steps=2)(report)
        """
    )
    done = project.torchgate("run", "-o", "snapshot.json", expect=0)
    assert "sees My GPU 7 5 10737418240" in done.err
    for chip in GPUS.values():
        assert (
            f"sees {chip.label} {chip.capability[0]} {chip.capability[1]} {chip.memory}" in done.err
        )
    project.torchgate("run", "-o", "again.json", "-k", "h100", "--jobs", "1", expect=0)
    assert project.measured("again.json")["h100"] == project.measured()["h100"]


def test_the_option_moves_cuda_workloads_only_and_is_kept_in_the_command_that_accepts(project):
    project.workloads(
        """
        @workload(device="cuda", name="gpu")
        @workload(name="host", timing=False)
        def add(device):
            assert torch.cuda.is_available() == (device.type == "cuda")
            return lambda: torch.ones(8, device=device) + 1
        """
    )
    [error] = project.check(expect=3).findings("gpu")
    assert "--virtual" in error["advice"]
    found = project.check("--virtual", "b200", "--variant", "x").findings(None, "new")
    assert {each["target"] for each in found} == {"cuda-virtual.b200.x", "cpu.x"}
    assert all("--virtual b200" in each["accept"] for each in found)


def test_a_build_without_cuda_or_a_missing_compiler_names_the_fix(project, tmp_path):
    project.write("train.py", TRAIN)
    command = "profile", "--virtual", "h100"
    done = project.torchgate(*command, "--python", CURRENT_TORCH, "--", "train.py", expect=3)
    assert "needs a CUDA build of torch" in done.out and "pip install torch" in done.out
    env = {"CXX": "no-such-compiler", "XDG_CACHE_HOME": str(tmp_path / "cache")}
    done = project.torchgate(*command, "--", "train.py", env=env, expect=3)
    assert "C++ compiler" in done.out and "apt-get install g++" in done.out


@pytest.mark.parametrize(
    ("policy", "chip", "says"),
    [
        ("", "h10", "--virtual: there is no chip 'h10'; the nearest are h100"),
        ("", "quantum", "the chips are a100, a100-40,"),
        ("chips:\n  Big One: {like: h100}", "h100", "torchgate.yml:2"),
        ("chips:\n  big: {memory: 80 GiB}", "big", "like: h100"),
        ("chips:\n  big: {like: h101}", "big", "there is no chip 'h101'"),
        ("chips:\n  h100:\n    memory: '80'", "h100", "has no unit"),
        ("chips:\n  h100:\n    capability: 5.2", "h100", "torchgate.yml:3"),
        ("chips:\n  h100:\n    flops: '900'", "h100", "like 835 TFLOPS"),
        ("chips:\n  v6e-4:\n    cache: 1 MiB", "v6e-4", "only a GPU has a cache"),
        ("chips:\n  big: {like: v6e-4}", "big", "the names of TPUs"),
        ("", "v6e-12", "the nearest are v6e-"),
        ("chips:\n  h100:\n    memroy: 1 GiB", "h100", "memory"),
    ],
)
def test_a_wrong_chip_is_refused_with_its_place(project, policy, chip, says):
    project.write("torchgate.yml", policy)
    done = project.cli("check", "--virtual", chip)
    assert done.code == 2 and says in done.err


@pytest.mark.parametrize("python", [XLA_PYTHON, CUDA_TORCH], ids=["oldest", "newest"])
def test_no_call_of_torchs_can_reach_a_real_library_that_needs_a_gpu(python, tmp_path):
    def symbols(which, *files):
        listed = subprocess.check_output(["nm", "--dynamic", which, *files], text=True)
        return set(re.findall(r" \w (\w+)", listed))

    folder = Path(
        launcher.preloading([python], os.environ, ROOT, str(tmp_path))[records.FOLDER_VARIABLE]
    )
    libraries = Path(python).parents[1].glob("lib/*/site-packages/torch/lib/*.so")
    imported = set(filter(calls.FUNCTIONS.fullmatch, symbols("--undefined-only", *libraries)))
    real = imported - symbols("--defined-only", folder / records.DRIVER)
    assert len(imported) > 500
    assert [
        name for name in real if not re.search("Version|Error|String|Property|StatusName", name)
    ] == []


def test_concurrent_runs_build_once_and_a_damaged_library_is_built_again(tmp_path):
    builds, together = [], threading.Barrier(4)

    def get(places=(tmp_path / "a cache",)):
        def build(folder):
            builds.append(folder)
            (folder / "library").write_text("whole")

        return building.cached("test", [b"source"], build, places) / "library"

    with ThreadPoolExecutor(4) as pool:
        [library] = set(pool.map(lambda _: (together.wait(), get())[1], range(4)))
    assert len(builds) == 1
    library.write_text("cut")
    assert get().read_text() == "whole" and len(builds) == 2
    assert get([library / "not a folder", tmp_path / "scratch"]).is_relative_to(
        tmp_path / "scratch"
    )


def test_a_workload_is_stopped_before_the_host_runs_out_of_memory(project, monkeypatch):
    project.workloads(
        """
        import time
        @workload(virtual="l4", timeout=120)
        def hungry(device):
            data = torch.ones(3 << 27); time.sleep(200)
        """
    )
    monkeypatch.setattr(host_memory, "available", lambda: process.SPARE_MEMORY // 2)
    done = project.cli("check", "--format", "json", "--python", sys.executable)
    [finding] = json.loads(done.out)["findings"]
    assert done.code == 3 and re.search(
        r"needs more than [\d.]+ GiB on the host", finding["message"]
    )
    assert finding["locations"][0]["line"] == 7
