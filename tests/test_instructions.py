"""Instruction counts under real Callgrind."""

import os
import shutil

import pytest
from harness import CURRENT_TORCH

from torchgate.model.timings import Instructions
from torchgate.rules.instructions import outside_allocators

SUITE = """
@workload(instructions=True, timing=False, params={"copy": [1, 2]})
def same(copy):
    global heap
    heap = [torch.empty(3 * n + 1) for n in range(copy**3)]
    return lambda: torch.empty((1,))

@workload(instructions=True, timing=False)
def grows():
    def step():
        torch.empty((1,))
        pass
    return step
"""


def test_one_more_c_call_is_caught_and_named(project):
    project.workloads(SUITE)
    project.commit()
    project.edit(
        "workloads/suite.py", "pass", "torch.is_anomaly_enabled(); torch.get_default_dtype()"
    )
    project.torchgate("run", "--python", CURRENT_TORCH, "--against", "HEAD", expect=0)
    measured = project.measured()
    copies = (Instructions(**measured[f"same[copy={n}]"]["instructions"]) for n in (1, 2))
    first, second = map(outside_allocators, copies)
    assert 2000 < first < 50_000 and second == pytest.approx(first, rel=0.002)

    (finding,) = project.cli("check", "snapshot.json", "--format", "json").findings(
        None, "regression"
    )
    assert (finding["workload"], finding["rule"]) == ("grows", "instructions")
    assert any("is_anomaly_mode_enabled" in delta["function"] for delta in finding["deltas"])

    assert project.cli("update", "snapshot.json").code == 0
    assert project.cli("check", "snapshot.json").code == 0
    stored = project.baseline("cpu", "grows")["instructions"][0]
    assert not any("/" in name or "0x" in name for name in stored["functions"])


def test_without_valgrind_it_says_how_to_install_it(project, tmp_path):
    project.workloads(SUITE)
    os.symlink(shutil.which("git"), tmp_path / "git")
    done = project.torchgate(
        "check", "--python", CURRENT_TORCH, env={"PATH": str(tmp_path)}, expect=3
    )
    assert "apt-get install valgrind" in done.out
