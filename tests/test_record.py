"""`torchgate.record` in programs that torchgate did not start."""

import sys

import pytest
from harness import sources

from torchgate.worker.passes.downsampling import EvenSample

TRAIN = """
import contextlib, json, sys, types
import torch, torch_xla, torch_xla.debug.metrics as met
import torchgate

torch.manual_seed(0)
device = torch_xla.device()
w = torch.randn(4, 4).to(device)
square = torch.compile(lambda h: (h @ h).tanh(), backend="openxla")
nothing = contextlib.nullcontext(types.SimpleNamespace(step=lambda: None))
with nothing if "plain" in sys.argv else torchgate.record("train") as recorder:
    for n in range(200):
        w = square(w) + w / 2
        if "late" in sys.argv and n % 4 == 3:
            w.sum().item()
        torch_xla.sync()
        recorder.step()
    shown = w.cpu().tolist()
print(json.dumps([shown, {n: met.counter_value(n) for n in met.counter_names() if "::" in n or "Compile" in n}]))
"""


def test_a_loop_is_gated_and_left_alone(project):
    project.write("train.py", TRAIN)
    plain = project.run(sys.executable, "train.py", "plain", expect=0).out
    assert project.run(sys.executable, "train.py", expect=0).out == plain
    steady = project.measured("snapshots/train.json")["train"]["steady"]
    assert (steady["steps"], steady["span"], sum(steady["counts"]["executions"])) == (
        198,
        4,
        2 * 198,
    )
    assert sum(steady["counts"]["host_syncs"]) == 0
    project.torchgate("update", "snapshots", expect=0)
    project.run(sys.executable, "train.py", "late", expect=0)
    finding = project.check("snapshots", expect=1).findings("train", "regression")[0]
    assert (finding["rule"], finding["current"], sources(finding)) == (
        "host-sync",
        50,
        ["w.sum().item()"],
    )


LAUNCH = """
import os, sys
import torch, torch_xla
import torchgate

def train(index):
    x = torch.ones(4).to(torch_xla.device())
    with torchgate.record("train") as recorder:
        for _ in range(10):
            x = x.tanh()
            if str(index) in sys.argv:
                x.cpu()
            torch_xla.sync()
            recorder.step()

if __name__ == "__main__":
    torch_xla.launch(train)
"""


@pytest.mark.parametrize("processes", [False, True], ids=["threads", "processes"])
def test_a_regression_on_one_rank_shows(project, processes):
    def launch(*arguments):
        if not processes:
            project.run(
                sys.executable, "train.py", *arguments, env={"CPU_NUM_DEVICES": "2"}, expect=0
            )
        for rank in "01" if processes else ():
            env = {"TORCHELASTIC_RUN_ID": "1", "RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": "2"}
            project.run(sys.executable, "train.py", *arguments, env=env, expect=0)

    project.write("train.py", LAUNCH)
    launch()
    assert sorted(project.files("snapshots")) == [f"snapshots/train.rank{n}.json" for n in (0, 1)]
    project.torchgate("update", "snapshots", expect=0)
    launch("1")
    (finding,) = project.check("snapshots", expect=1).findings("train", "regression")
    assert (finding["metric"], finding["current"]) == ("host_syncs", 8)
    assert finding["details"] == ["On rank 1 of 2." if processes else "On every rank."]


def test_eager_loops_and_loops_that_go_wrong(project):
    script = """
        import contextlib, torch, torchgate
        x = torch.ones(2)
        f = torch.compile(lambda h: h * h.sum().item(), backend="eager")
        with torchgate.record("eager", warmup=0) as recorder:
            for _ in range(5):
                float(x.sum())
                recorder.step()
        with torchgate.record("compiled") as recorder:
            for _ in range(5):
                assert f(x).tolist() == [2, 2]
                recorder.step()
        with torchgate.record("short") as recorder:
            recorder.step()
        with contextlib.suppress(KeyError), torchgate.record("raises"):
            raise KeyError(1)
        assert "item" not in vars(torch.Tensor)
    """
    project.write("loops.py", script)
    project.run(sys.executable, "loops.py", expect=0)
    found = {
        n: project.measured(f"snapshots/{n}.json")[n]
        for n in ("eager", "compiled", "short", "raises")
    }
    assert (
        found["eager"]["target"] == "cpu"
        and found["eager"]["steady"]["counts"]["host_syncs"] == [1] * 5
    )
    assert found["compiled"]["steady"]["counts"] == {
        "dynamo_recompiles": [0] * 3,
        "host_syncs": [2] * 3,
    }
    assert "needs more than its warm-up" in found["short"]["error"]["message"]
    assert "raised KeyError(1)" in found["raises"]["error"]["message"]


def test_an_endless_series_is_kept_evenly_and_bounded():
    series = EvenSample(64)
    for number in range(100_000):
        series.offer(number)
    assert series.items == list(range(0, 100_000, 2048))


UNINDENTED = """
import sys, torch, torch_xla, torchgate
w = torch.ones(4, 4).to("xla")
recorder = torchgate.record("train")
for n in range(6):
    w = w @ w
    torch_xla.sync()
    recorder.step()
if "close" in sys.argv:
    recorder.close()
    recorder.step()
assert not sys.argv[1:]
"""


@pytest.mark.parametrize(
    ("arguments", "failed"), [((), False), (("close",), False), (("raise",), True)]
)
def test_a_recording_needs_no_with_block(project, arguments, failed):
    project.write("train.py", UNINDENTED)
    project.run(sys.executable, "train.py", *arguments, expect=bool(arguments))
    result = project.measured("snapshots/train.json")["train"]
    if failed:
        assert "AssertionError" in result["error"]["message"]
    else:
        assert result["steady"]["counts"]["executions"] == [1] * 4 and result["at"]["line"] == 4
