"""Unedited scripts as workloads, on real torch, transformers, Accelerate and Lightning."""

import shutil

import pytest
from harness import CURRENT_TORCH, ROOT, sources

from torchgate.model import scripts

# The FLOPs of one batch of plain.py: two layers forward, both weights' gradients and one input's.
PLAIN = 2 * 8 * (2 * 16 * 32 + 3 * 32 * 4)
TWO_OPTIMIZERS = """
import torch
first, second = (torch.nn.Linear(8, 8, bias=False) for _ in range(2))
optimizers = [torch.optim.SGD(each.parameters(), lr=0.1) for each in (first, second)]
while True:
    for layer, optimizer in zip((first, second), optimizers):
        layer(torch.ones(4, 8)).sum().backward()
        optimizer.step()
"""
WRAPPED = """
import torch
class Lookahead(torch.optim.Optimizer):
    def __init__(self, inner):
        super().__init__(inner.param_groups, {})
        self.inner = inner
    def step(self):
        self.inner.step()
layer = torch.nn.Linear(8, 8, bias=False)
optimizer = Lookahead(torch.optim.SGD(layer.parameters(), lr=0.1))
while True:
    try:
        layer(torch.ones(4, 8)).sum().backward()
        optimizer.step()
    except Exception:
        pass
"""
DDP = """
import contextlib, os, torch, torch.distributed as dist
dist.init_process_group("nccl")
assert (os.environ["RANK"], dist.get_world_size()) == ("0", 8)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(32, 32, bias=False))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
while True:
    for number in range(4):
        with model.no_sync() if number < 3 else contextlib.nullcontext():
            model(torch.ones(4, 32)).sum().backward()
    optimizer.step()
"""
SUITE = """
from functools import partial
import torchgate
script = partial(torchgate.script, timing=False, phase_budget=0)
torchgate.script("python plain.py --workers 1 --log-every 4")
script("plain.py --accumulate {n}", name="accumulated", params={"n": [2]})
script("plain.py --accumulate 2", name="by_call", step="plain:train_step")
script("plain.py", name="fake", shapes_only=True)
script("plain.py --device xla --workers 1", name="plain", device="xla")
script("plain.py --device xla --no-sync", name="unsynced", device="xla")
script("two.py")
script("wrapped.py")
script("-m package.two", name="module")
script("ddp.py", ranks=8)
"""


def with_scripts(project):
    shutil.copytree(ROOT / "tests/data/scripts", project.root, dirs_exist_ok=True)
    return project


def total(baseline, name):
    return (baseline["counters"] | baseline["cost"])[name]


@pytest.fixture(scope="module")
def gated(shared_project):
    project = with_scripts(shared_project)
    for name, text in {
        "two": TWO_OPTIMIZERS,
        "package/two": TWO_OPTIMIZERS,
        "wrapped": WRAPPED,
        "ddp": DDP,
    }.items():
        project.write(f"{name}.py", text)
    project.write("workloads/suite.py", SUITE)
    project.torchgate("update", expect=0)
    project.commit()
    return project


@pytest.mark.parametrize(
    ("name", "flops"),
    [
        ("plain", PLAIN),
        ("accumulated[n=2]", 2 * PLAIN),
        ("by_call", PLAIN),
        ("fake", PLAIN),
        ("two", 4 * 512),
        ("module", 4 * 512),
        ("wrapped", 2 * 512),
    ],
)
def test_a_step_ends_where_it_should(gated, name, flops):
    assert total(gated.baseline("cpu", name), "flops") == flops


def test_on_xla_the_scripts_own_sync_ends_the_step(gated):
    own, none = (gated.baseline("xla-cpu", name) for name in ("plain", "unsynced"))
    assert [total(own, name) for name in ("executions", "compiles", "flops")] == [8, 0, PLAIN]
    assert total(none, "executions") == 0, "torchgate must add no sync of its own"


def test_logging_by_step_counts_and_logging_by_the_clock_does_not_vary(gated):
    plain = gated.baseline("cpu", "plain")
    assert total(plain, "host_syncs") == 2 and plain["timing"]


def test_checkpoints_are_not_left_for_the_next_pass(gated):
    assert not (gated.root / "out").exists()


def test_a_torchrun_script_runs_as_rank_zero(gated):
    ddp = gated.baseline("cpu", "ddp")
    assert (total(ddp, "collectives"), total(ddp, "collective_bytes")) == (1, 32 * 32 * 4)


def test_edits_are_found_against_the_base_and_by_bisect(gated):
    good = gated.git("rev-parse", "HEAD")
    gated.edit("ddp.py", "if number < 3", "if number < 0")
    gated.edit(
        "two.py",
        "        optimizer.step()",
        "        optimizer.step()\n    print(first.weight.sum().item())",
    )
    done = gated.check("--against", "HEAD", "--no-timing", "--device", "cpu", expect=1)
    found = {each["workload"]: each for each in done.findings(None, "regression")}
    assert {name: each["rule"] for name, each in found.items()} == {
        "ddp": "collectives",
        "two": "host-sync",
    }
    assert "no_sync" in found["ddp"]["advice"] and any(
        "no_sync" in each for each in sources(found["ddp"])[:3]
    )
    culprit = gated.commit()
    gated.commit()
    assert culprit[:7] in gated.torchgate("bisect", good, "HEAD", "-k", "two").out


def test_a_script_that_cannot_be_measured_says_what_to_set(project):
    with_scripts(project).write("idle.py", "import torch\nprint(torch.ones(2))")
    project.write(
        "workloads/suite.py",
        """
        import torchgate
        torchgate.script("plain.py --steps 5", name="short")
        torchgate.script("idle.py")
        torchgate.script("gone.py")
        torchgate.script("plain.py", name="misspelt", step="plain:train_stp")
        torchgate.script("plain.py --nonsense", name="usage")
        """,
    )
    done = project.check("--python", CURRENT_TORCH, expect=3)
    said = {f["workload"]: f"{f['message']} {f['advice']}" for f in done.findings(None, "error")}
    assert "ended after 5 steps" in said["short"] and "steps=3" in said["short"]
    assert "without an optimizer step" in said["idle"] and "step=" in said["idle"]
    assert "does not exist" in said["gone"] and "no function train_stp" in said["misspelt"]
    assert "sys.exit(2)" in said["usage"] and "--nonsense" in done.err


def test_trainer_accelerate_and_lightning_repeat_exactly(project):
    with_scripts(project).write(
        "workloads/suite.py",
        """
        import torchgate
        for name in ("trainer", "accelerated"):
            torchgate.script(f"{name}.py", timing=False, steps=4)
        torchgate.script("lit.py", timing=False, steps=4)
        for name in ("trainer", "accelerated"):
            torchgate.script(f"{name}.py", timing=False, steps=4, device="xla", phase_budget=0)
        """,
    )
    project.torchgate("update", expect=0)
    one_batch = 2 * 2 * 8 * 16 * 4
    for target in ("cpu", "xla-cpu"):
        assert total(project.baseline(target, "accelerated"), "flops") == 2 * one_batch
        assert total(project.baseline(target, "trainer"), "host_syncs") > 0
    assert total(project.baseline("cpu", "lit"), "flops") > 2 * one_batch, "it validates too"
    before = project.files("baselines")
    again = project.torchgate("update", "--device", "cpu", expect=0)
    assert again.out == "the baselines are up to date\n"
    assert project.files("baselines") == before and not (project.root / "checkpoints").exists()


@pytest.mark.parametrize(
    ("typed", "problem"),
    [
        ("DEBUG=1", "give a script"),
        ("train.py 'open", "cannot be read"),
        ("python", "give a script"),
    ],
)
def test_a_command_that_is_not_a_script_is_refused(typed, problem):
    with pytest.raises(ValueError, match=problem):
        scripts.words_of(typed)
