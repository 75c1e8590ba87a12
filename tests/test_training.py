"""GPU-style training on cpu: collectives, full size, leaks and truthful syncs."""

import sys

import pytest
from harness import CURRENT_TORCH, HEADER, XLA_PYTHON, Project, sources

SUITE = """
import collections, functools, io, itertools, types
import torch.distributed as dist
from settings import BAD

quiet = lambda **options: workload(timing=False, **options)

def sharded(layers, width, ranks):
    from torch.distributed.fsdp import fully_shard
    mesh = dist.device_mesh.init_device_mesh("cpu", (ranks,))
    model = torch.nn.Sequential(*(torch.nn.Linear(width, width, bias=False) for _ in range(layers)))
    for part in (*model, model):
        fully_shard(part, mesh=mesh)
    optimizer, x = torch.optim.SGD(model.parameters(), lr=0.1), torch.ones(16, width)
    def step():
        model(x).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    return step

@quiet(ranks=4, steps=2)
def real():
    return sharded(3, 256, 4)

@quiet(ranks=4, steps=2, shapes_only=True)
def fake():
    return sharded(3, 256, 4)

@quiet(ranks=64, steps=2, shapes_only=True)
def huge():
    return sharded(13 if BAD else 12, 1 << 16, 64)

@quiet(ranks=4)
def dtensor():
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor
    x = distribute_tensor(torch.ones(64, 64), dist.device_mesh.init_device_mesh("cpu", (4,)), [Shard(0)])
    def step():
        y = x * 2
        return y.redistribute(placements=[Replicate()]) if BAD else y
    return step

@quiet(ranks=2)
def direct():
    x = torch.ones(4)
    def step():
        if BAD:
            dist.all_reduce(x)
        return x + 1
    return step

@quiet(shapes_only=True)
def reads():
    x = torch.ones(64, 64)
    def step():
        y = (x @ x).sum()
        return y.item() if BAD else y
    return step

@quiet()
def leak():
    x, seen = torch.ones(64, 64), []
    def step():
        y = x @ x
        if BAD:
            seen.append(y)
    return step

@quiet()
def ok_window():
    x, seen = torch.ones(16, 16), collections.deque(maxlen=10_000)
    def step():
        y = (x @ x).sum()
        if BAD:
            seen.append(y)
    return step

@quiet()
def indexed():
    table, position = torch.ones(8, 8), torch.tensor(3)
    def step():
        return table[position] if BAD else table.index_select(0, position)
    return step

@quiet()
def ok_host_indices():
    table = torch.ones(64, 8)
    def step():
        rows = torch.randint(64, (4,))
        return table[rows.tolist() if BAD else rows]
    return step

@quiet()
def mixed_indices():
    table = torch.ones(64, 8)
    def step():
        rows = torch.randint(64, (4,)) + table[0, 0].long()
        return table[rows.tolist() if BAD else rows]
    return step

class Rows(torch.utils.data.TensorDataset):
    def __getitem__(self, index):
        x, y = super().__getitem__(index)
        return {"x": x * y.item() if BAD else x * y, "y": y}

def batches(**options):
    loader = torch.utils.data.DataLoader(Rows(torch.ones(4096, 8), torch.ones(4096)), 2, **options)
    return iter(loader)

@quiet(params={"workers": [0, 1]})
def ok_batch_before_its_move(device, workers):
    loader = batches(num_workers=workers)
    def step():
        batch = next(loader)
        tokens = int((batch["y"] > 0).sum()) if BAD else 2
        return batch["x"].to(device) / tokens
    return step

@quiet()
def batch_after_its_move(device):
    loader = batches()
    def step():
        y = next(loader)["y"].to(device)
        return y / (int(y.sum()) if BAD else 2)
    return step

@quiet()
def batch_that_is_never_moved():
    loader = iter(torch.utils.data.DataLoader(torch.ones(4096), 2))
    def step():
        mask = next(loader)
        return -mask if not BAD or mask.any() else mask
    return step

@quiet()
def batch_that_its_loader_moved(device):
    plain = batches()
    collate = lambda rows: torch.stack(rows).to(device)
    moving = iter(torch.utils.data.DataLoader(torch.ones(4096), 2, collate_fn=collate))
    def step():
        y, weights = next(plain)["y"].to(device), next(moving)
        return y / (weights.max().item() if BAD else 2)
    return step

@quiet()
def batch_that_was_converted(device):
    loader = batches()
    def step():
        batch = next(loader)
        x, y = batch["x"].to(device), torch.as_tensor(batch["y"], device=device)
        return x / (y.min().item() if BAD else 2)
    return step

@quiet()
def ok_batch_object(device):
    collate = lambda rows: types.SimpleNamespace(y=torch.stack(rows))
    loader = iter(torch.utils.data.DataLoader(torch.ones(4096), 2, collate_fn=collate))
    def step():
        y = next(loader).y
        tokens = int(y.sum()) if BAD else 2
        return y.to(device) / tokens
    return step

@quiet()
def leaked_batch(device):
    loader, kept = iter(torch.utils.data.DataLoader(torch.ones(4096, 256), 2, num_workers=1)), []
    def step():
        x = next(loader).to(device)
        if BAD:
            kept.append(x)
        return x + 1
    return step

@quiet()
def saved():
    model = torch.nn.Linear(8, 8)
    def step():
        if BAD:
            torch.save(model.state_dict(), io.BytesIO())
        return model(torch.ones(8))
    return step

@quiet()
def flag():
    class Attention(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.flash = True
        def forward(self, q):
            if self.flash:
                return torch.nn.functional.scaled_dot_product_attention(q, q, q)
            return (q @ q.mT).softmax(-1) @ q
    return functools.partial(Attention(), torch.ones(2, 2, 32, 8))
"""


@pytest.fixture(scope="module", params=[XLA_PYTHON, CURRENT_TORCH], ids=["pinned", "current"])
def changed(request, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("training"))
    project.workloads(SUITE)
    project.write("settings.py", "BAD = False")
    project.torchgate("update", "--python", request.param, expect=0)
    project.write("settings.py", "BAD = True")
    project.edit("workloads/suite.py", "flash = True", "flash = False")
    return project, project.check("--python", request.param, expect=1)


@pytest.mark.parametrize(
    ("name", "rule", "line"),
    [
        ("huge", "collectives", "model(x)"),
        ("dtensor", "collectives", "redistribute"),
        ("direct", "collectives", "all_reduce"),
        ("reads", "host-sync", "y.item()"),
        ("leak", "leak", "seen.append"),
        ("indexed", "host-sync", "table[position]"),
        ("mixed_indices", "host-sync", "tolist"),
        ("batch_after_its_move", "host-sync", "int(y.sum())"),
        ("batch_that_is_never_moved", "host-sync", "mask.any()"),
        ("batch_that_its_loader_moved", "host-sync", "weights.max()"),
        ("batch_that_was_converted", "host-sync", "y.min()"),
        ("leaked_batch", "leak", "kept.append"),
        ("saved", "host-sync", "torch.save"),
        ("flag", "attention", "self.flash = False"),
    ],
)
def test_a_regression_has_its_cause_and_line(changed, name, rule, line):
    found = {each["rule"]: each for each in changed[1].findings(name, "regression")}
    assert any(line in source for source in sources(found[rule])[:3])


@pytest.mark.parametrize(
    "name",
    [
        "ok_window",
        "ok_host_indices",
        "ok_batch_object",
        "real",
        "fake",
        *(f"ok_batch_before_its_move[workers={n}]" for n in (0, 1)),
    ],
)
def test_a_harmless_change_passes(changed, name):
    assert changed[1].findings(name, "regression", "error") == []


def test_fake_tensors_give_the_figures_of_real_ones(changed):
    real, fake = (changed[0].baseline("cpu", name)["cost"] for name in ("real", "fake"))
    for figure in ("flops", "collectives", "collective_bytes", "peak_memory"):
        assert fake[figure] == real[figure] > 0
    assert real["collectives.reduce-scatter"] == 3 and real["collectives.all-gather"] == 6


def test_memory_is_that_of_the_local_shard(changed):
    shard = 16 * 64 * 4
    assert changed[0].baseline("cpu", "dtensor")["cost"]["peak_memory"] // shard == 2
    layer = 4 << 32
    assert layer < changed[0].baseline("cpu", "huge")["cost"]["peak_memory"] < 6 * layer


def test_a_lost_fast_path_names_its_ops_and_a_read_is_noted(changed):
    (finding,) = changed[1].findings("flag", "regression")
    assert "Gone: " in finding["details"][0] and "flash_attention" in finding["details"][0]
    assert "value-read" in [each["rule"] for each in changed[1].findings("reads", "note")]


RANKS = """
import sys, torch, torch.distributed as dist, torchgate

def train(rank):
    dist.init_process_group("gloo", init_method="file://" + sys.argv[1], rank=rank, world_size=2)
    alone = dist.new_group([1])
    import os; os.environ.update(RANK=str(rank), WORLD_SIZE="2")
    recorder, x = torchgate.record("train"), torch.ones(256)
    for _ in range(6):
        dist.all_reduce(x)
        if rank and "more" in sys.argv:
            dist.all_reduce(x, group=alone)
        recorder.step()

if __name__ == "__main__":
    torch.multiprocessing.start_processes(train, nprocs=2, start_method="fork")
"""


def test_each_recorded_rank_is_judged_by_its_own_collectives(project, tmp_path):
    project.write("train.py", RANKS)
    options = {"env": {"GLOO_SOCKET_IFNAME": "lo"}, "expect": 0}
    project.run(sys.executable, "train.py", tmp_path / "first", **options)
    assert project.cli("update", "snapshots").code == 0
    assert project.baseline("cpu", "train")["cost"]["collective_bytes"] == 1024
    project.run(sys.executable, "train.py", tmp_path / "second", "more", **options)
    (finding,) = project.cli("check", "snapshots", "--format", "json").findings(
        "train", "regression"
    )
    assert (finding["rule"], finding["details"][0]) == ("collectives", "On rank 1 of 2.")


def test_a_workers_batches_are_no_leak(changed):
    assert changed[0].baseline("cpu", "leaked_batch")["cost"]["memory_growth"] == 0


def test_an_edit_to_a_file_that_the_workload_never_ran_is_not_blamed(project):
    body = "@workload(timing=False)\ndef NAME():\n    x = torch.ones(512, 512)\n    return lambda: x @ x\n"
    for name in ("one", "other"):
        project.write(f"workloads/{name}.py", HEADER + body.replace("NAME", name))
    project.torchgate("update", "--python", CURRENT_TORCH, expect=0)
    project.commit()
    for name in ("one", "other"):
        project.edit(f"workloads/{name}.py", "512, 512", "1024, 1024")
    (finding,) = project.check("--python", CURRENT_TORCH, expect=1).findings("one", "regression")
    assert {at["file"] for at in finding["locations"]} == {"workloads/one.py"}
