"""One start gives every figure, and what is kept between runs changes none."""

import socket

import pytest
from harness import CUDA_TORCH, XLA_PYTHON

TRAIN = """
import torch
device = "cuda" if torch.cuda.is_available() else "cpu"
weight = torch.nn.Parameter(torch.randn(512, 512, device=device))
optimizer = torch.optim.SGD([weight])

@torch.compile(dynamic=True, disable=device == "cpu")
def forward(x):
    return (x @ weight).relu().sum()

for number in range(1, 1000):
    forward(torch.ones(256 * (1 + number % 2), 512, device=device)).backward()
    optimizer.step()
    if number % 100 == 0:
        print((weight @ weight).sum().item())
"""
# A forward and a weight's gradient, on 384 rows on average.
FLOPS = 2 * 2 * 384 * 512 * 512


def measure(project, options, *arguments, env=None):
    project.workloads(f"import torchgate\ntorchgate.script('train.py', timing=False, {options})")
    project.torchgate("run", "-o", "snapshot.json", *arguments, env=env, expect=0)
    return project.measured()["train"]


def test_a_script_starts_once_for_its_steps_and_its_phases(project):
    with socket.create_server(("127.0.0.1", 0)) as server:
        host, port = server.getsockname()
        project.write("train.py", f"import socket\nsocket.create_connection({host, port}){TRAIN}")
        result = measure(project, f"network='{host}:{port}'")
        server.setblocking(False)
        server.accept()[0].close()
        with pytest.raises(BlockingIOError):
            server.accept()
    assert result["cost"]["flops"] == FLOPS
    assert [each["period"] for each in result["phases"]["found"]] == [100]


@pytest.mark.parametrize("python", [XLA_PYTHON, CUDA_TORCH])
def test_a_kept_graph_gives_the_same_figures_at_the_lines_as_they_are_now(
    project, tmp_path, python
):
    env, options = {"XDG_CACHE_HOME": str(tmp_path)}, ("virtual='h100'", "--python", python)
    project.write("train.py", TRAIN)
    cold = measure(project, *options, env=env)
    graphs = set((tmp_path / "torchgate/inductor").rglob("*"))
    project.write("train.py", "\n\n\n" + TRAIN)
    warm = measure(project, *options, env=env)
    assert graphs and set((tmp_path / "torchgate/inductor").rglob("*")) == graphs
    assert cold["cost"] == warm["cost"] and warm["cost"]["flops"] == FLOPS
    shifted = {(each["at"]["line"] - 3, str(each["figures"])) for each in warm["sites"]}
    assert shifted == {(each["at"]["line"], str(each["figures"])) for each in cold["sites"]}


def test_a_kept_base_is_priced_again_for_a_chips_new_rates(project, tmp_path):
    log = tmp_path / "runs"
    project.workloads(f"""
        import os
        @workload(virtual="h100", writes={str(log)!r})
        def step(device):
            print(os.getcwd(), file=open({str(log)!r}, "a"))
            x = torch.empty(8192, 8192, device=device)
            return lambda: x @ x
    """)
    log.write_text("")
    project.torchgate("update", expect=0)
    project.commit()
    project.check(expect=0)
    project.write("torchgate.yml", "chips: {h100: {flops: 100 TFLOP/s}}")
    project.torchgate("update", expect=0)
    log.write_text("")
    assert not project.check("--against", "main", expect=0).findings("step", "regression")
    assert len(log.read_text().split()) == 1
