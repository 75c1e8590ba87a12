"""Watching compiled code does not make it compile again, or run uncompiled."""

import pytest
from harness import CURRENT_TORCH, ROOT, XLA_PYTHON

pytestmark = pytest.mark.parametrize("python", [XLA_PYTHON, CURRENT_TORCH], ids=["2.9", "current"])

LAYERS = """
@workload(timing=False)
def layers():
    layer, x = torch.compile(lambda x: x.sin() + 1), torch.ones(1024)
    return lambda: [layer(x) for _ in range(12)]
"""

PROGRAM = """
import torch, torchgate

compiled = []

def backend(name):
    return lambda graph, inputs: compiled.append(name) or graph

def double(x):
    return x * 2

first, second = (torch.compile(double, backend=backend(n), dynamic=False) for n in "ab")
first(torch.ones(1))
with torchgate.expect(host_syncs=0, compiles=0):
    for _ in range(12):
        first(torch.ones(1))

recorder = torchgate.record("train")
for step in range(6):
    for size in (2, 3, 4) * 3:
        assert first(torch.ones(size)).shape == second(torch.ones(size)).shape == (size,)
    recorder.step()
print("".join(sorted(compiled)))
"""


def test_a_function_that_a_step_calls_often_is_measured_compiled(project, python):
    project.workloads(LAYERS)
    project.torchgate("run", "--python", python, expect=0)
    measured = project.measured()["layers"]
    assert measured["ops"] == {"generated_kernel": 12}
    assert measured["cost"]["bytes_moved"] == 12 * 2 * 4096


def test_a_watched_program_compiles_once_for_each_shape_and_backend(project, python):
    project.write("train.py", PROGRAM)
    done = project.run(python, "train.py", env={"PYTHONPATH": str(ROOT / "checker")}, expect=0)
    assert done.out.split()[-1] == "aaaabbb"
