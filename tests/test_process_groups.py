"""Rank 0 can make every call of torch.distributed, though no other rank exists."""

import pytest
from harness import CUDA_TORCH, CURRENT_TORCH, ROOT, XLA_PYTHON
from small_workloads import workloads

BODY = """
import group_interface
group_interface.run(str(device).partition(":")[0])
group, x = dist.new_group(backend="gloo"), torch.ones(4, device=device)
=> group.monitored_barrier(); dist.all_reduce(x)
"""


@pytest.mark.parametrize(
    ("python", "option"),
    [
        (XLA_PYTHON, "device='cpu'"),
        (CURRENT_TORCH, "device='cpu'"),
        (XLA_PYTHON, "virtual='h100'"),
        (CUDA_TORCH, "virtual='h100'"),
    ],
    ids=["cpu-oldest", "cpu-current", "gpu-oldest", "gpu-newest"],
)
def test_the_whole_interface_answers(project, python, option):
    project.write("group_interface.py", (ROOT / "tests/group_interface.py").read_text())
    workloads(project, {"all": BODY}, options=f"{option}, ranks=4, steps=2, timeout=60")
    project.torchgate("run", "-o", "snapshot.json", "--python", python, expect=0, offline=True)
    assert project.measured()["all"]["cost"]["collective_bytes.all-reduce"] == 16
