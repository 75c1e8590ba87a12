"""Real launchers, whose first rank runs in the measured process."""

import pytest
from harness import sources

from torchgate.model import scripts

TRAIN = """
import os, sys, torch
import torch.distributed as dist

def train(rank=None, size=None):
    if size or "RANK" in os.environ:
        dist.init_process_group("nccl", **dict(rank=rank, world_size=size) if size else {})
    ranks = dist.get_world_size() if dist.is_initialized() else 1
    # The step's FLOPs tell what it was given.
    sizes = ranks, torch.cuda.device_count(), int(os.environ.get("WIDTH", 1)), len(sys.argv)
    weight = torch.ones(sizes[0] * 1000 + sizes[1] * 100 + sizes[2] * 10 + sizes[3], 2, device="cuda")
    optimizer = torch.optim.SGD([weight])
    while True:
        weight @ weight[0]
        optimizer.step()

if __name__ == "__main__":
    train()
"""
FILES = {
    "pkg/train.py": TRAIN,
    "pkg/__init__.py": "import sys\nassert '--nproc-per-node' not in sys.argv",
    "spawning.py": """
        import torch
        from pkg.train import train
        assert torch.cuda.device_count() >= 2, "it needs two GPUs"
        torch.multiprocessing.spawn(train, (6,), nprocs=3)
    """,
    "wrapper.py": """
        import subprocess
        subprocess.run("torchrun --nproc-per-node 2 pkg/train.py".split(), check=True)
    """,
    "fabric.py": """
        import lightning
        from pkg.train import dist, train
        lightning.Fabric(accelerator="gpu", devices=4, strategy="ddp").launch()
        dist.init_process_group = lambda *_, **__: None
        train()
    """,
    "run.sh": """\
        #!/bin/bash
        set -eu
        python prepare.py
        cd pkg
        WIDTH=$1 exec torchrun --nproc_per_node="${GPUS:-4}" train.py
    """,
    "two.yaml": """
        compute_environment: LOCAL_MACHINE
        distributed_type: MULTI_GPU
        num_machines: 2
        num_processes: 6
        main_process_ip: 10.0.0.1
        main_process_port: 29500
    """,
    "hydra.py": """
        import sys, traceback
        try:
            {}["batch_size"]
        except Exception:
            traceback.print_exc()
            sys.exit(1)
    """,
}
# Each line's ranks, GPUs on its host, WIDTH and number of arguments, as digits.
LINES = {
    "torchrun --standalone --nproc_per_node=8 pkg/train.py --tiny": 8812,
    "WIDTH=3 torchrun --nnodes 2 --nproc-per-node 2 --rdzv-endpoint head:1 -m pkg.train": 4231,
    "python -m torch.distributed.launch --nproc_per_node 2 pkg/train.py": 2212,
    "accelerate launch pkg/train.py": 1111,
    "accelerate launch --num_processes 4 pkg/train.py": 4411,
    "accelerate launch --config_file two.yaml pkg/train.py": 6311,
    "spawning.py": 6311,
    "wrapper.py": 2211,
    "fabric.py": 4411,
    "GPUS=2 ./run.sh 5": 2251,
}
REFUSED = {
    "torchrun --nnodes 1:4 pkg/train.py": "--nnodes=1:4 cannot be honoured",
    "torchrun --nnodes 2 --node-rank 1 pkg/train.py": "--node-rank 1 cannot be honoured",
    "accelerate launch --tpu_cluster pkg/train.py": "--tpu_cluster cannot be honoured",
    "no-such-trainer fit": "there is no script or command no-such-trainer",
    "env torchrun pkg/train.py": "env is not a Python program",
    "hydra.py": "raised KeyError: 'batch_size'",
}


@pytest.fixture(scope="module")
def run(shared_project):
    for name, text in FILES.items():
        shared_project.write(name, text)
    options = "virtual='h100', steps=2, phase_budget=0"
    calls = [f"script({line!r}, name={line!r}, {options})" for line in (*LINES, *REFUSED)]
    calls += [
        f"script('torchrun --nproc-per-node 4 pkg/train.py', name='other', ranks=2, {options})",
        f"script('torchrun --nnodes 2 --nproc-per-node gpu pkg/train.py', name='all', ranks=16, {options})",
    ]
    shared_project.write("workloads/jobs.py", "\n".join(["from torchgate import script", *calls]))
    shared_project.torchgate("run", "-o", "snapshot.json", expect=3, offline=True)
    return shared_project.measured()


@pytest.mark.parametrize("line", LINES)
def test_the_first_rank_gets_what_its_launcher_would_give_it(run, line):
    assert run[line]["error"] is None
    assert run[line]["cost"]["flops"] == 4 * LINES[line]


@pytest.mark.parametrize("line", REFUSED)
def test_a_failure_names_its_cause(run, line):
    assert REFUSED[line] in run[line]["error"]["message"]


def test_ranks_gives_the_hosts_size_but_cannot_contradict_the_line(run):
    assert run["all"]["cost"]["flops"] == 4 * 16811
    assert "starts 4 ranks, 4 to a host, but ranks is 2" in run["other"]["error"]["message"]


def test_a_launch_line_is_gated_and_timed_on_cpu(project):
    ddp = """
        import torch
        torch.distributed.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
        optimizer = torch.optim.SGD(model.parameters())
        for _ in range(20):
            model(torch.ones(4)).sum().backward()
            optimizer.step()
    """
    project.write("train.py", ddp)
    project.workloads("import torchgate\ntorchgate.script('torchrun --nproc-per-node 4 train.py')")
    project.torchgate("update", expect=0)
    assert project.baseline("cpu", "train")["cost"]["collectives"] == 1
    project.edit(
        "train.py",
        "    optimizer.step()",
        "    optimizer.step(); torch.distributed.all_reduce(torch.ones(1))",
    )
    (finding,) = project.check("--no-timing", expect=1).findings("train", "regression")
    assert finding["rule"] == "collectives" and "all_reduce" in sources(finding)[0]


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("A=1 torchrun --nproc 8 -m scripts.base_train -- --depth=20", "base_train"),
        ("deepspeed --num_gpus 8 src/fit.py --deepspeed zero.json", "fit"),
        ("bash run_train.sh", "run_train"),
        ("trl sft --config a.yaml", "trl"),
    ],
)
def test_a_workload_is_named_after_what_is_launched(line, name):
    assert scripts.name_of(scripts.words_of(line)) == name
