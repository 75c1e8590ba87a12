"""Unchanged code gives the same snapshot, whatever its threads, its entropy and the caches do."""

import ast
import gc
import random

import chancy_scripts
import pytest
from harness import sources

from torchgate.model import syntax


@pytest.fixture(scope="module")
def measured(shared_project):
    for name, text in chancy_scripts.files(copies=(1, 2)).items():
        shared_project.write(name, text)
    shared_project.torchgate("run", expect=0)
    return shared_project.measured()


def exact(result):
    """Without the host's CPU time, which is measured."""
    cost = {name: n for name, n in result["cost"].items() if name != "input_time"}
    return result | {"cost": cost, "input": None}


@pytest.mark.parametrize("name", chancy_scripts.SCRIPTS)
def test_two_measurements_are_whole_and_equal(measured, name):
    first, second = (exact(measured[f"{name}{n}"]) | {"name": "", "at": ""} for n in (1, 2))
    assert not first.get("unavailable")
    assert first == second


def test_a_threads_uploads_are_counted_once_for_each_batch(measured):
    for name in ("prefetch_thread1", "thread_over_loader1", "pinned_loader1"):
        assert measured[name]["steady"]["counts"]["transfers_to_device"] == [1] * 8


TRITON = """
import torch, triton, triton.language as tl

@triton.autotune([triton.Config({"B": b}) for b in (32, 1024)], key=[], cache_results=True)
@triton.jit
def scale(x, FACTOR: tl.constexpr, B: tl.constexpr):
    at = tl.program_id(0) * B + tl.arange(0, B)
    tl.store(x + at, tl.load(x + at) * FACTOR)

w = torch.nn.Parameter(torch.randn(1024, 1024, device="cuda"))
optimizer = torch.optim.SGD([w], lr=0.1)
for step in range(6):
    scale[(1024,)](w.data, 2)
    w.sum().backward()
    optimizer.step()
"""


def test_a_triton_kernel_that_compiles_in_each_step_fails_whatever_is_cached(project):
    project.write("train.py", TRITON)
    declared = "torchgate.script('train.py', virtual='h100', steps=3, phase_budget=0)"
    project.write("workloads/w.py", f"import torchgate\n{declared}")
    project.torchgate("update", expect=0)
    # No earlier run of the tests has left these kernels in the cache.
    project.edit("train.py", "(w.data, 2)", f"(w.data, step + {random.random()})")
    runs = []
    for _ in range(2):
        project.torchgate("run", expect=0)
        runs.append(project.measured())
    assert runs[0] == runs[1]
    (finding,) = project.check("snapshot.json", expect=1).findings(None, "regression")
    assert (finding["rule"], finding["baseline"], finding["current"]) == ("recompile", 0, 3)
    assert sources(finding)[0].startswith("scale[")


POLLING = """
import queue, threading, time, torch
deadline, polls = time.monotonic() + 0.5, 0
while time.monotonic() < deadline:
    polls += 1
    assert polls < 500, "the deadline never comes"
    try:
        queue.Queue().get(timeout=0.05)
    except queue.Empty:
        pass
readings = [time.time()]
thread = threading.Thread(target=lambda: readings.append(time.time()))
thread.start(), thread.join()
assert readings[0] < readings[1]
w = torch.nn.Parameter(torch.ones(2))
optimizer = torch.optim.SGD([w], lr=0.1)
for step in range(12):
    w.sum().backward()
    optimizer.step()
"""


def test_a_deadline_comes_and_no_thread_lags_behind_the_clock(project):
    project.write("train.py", POLLING)
    project.torchgate("profile", "--phase-budget", "0", "train.py", expect=0)


def test_source_is_parsed_though_the_collector_runs_code_that_parses():
    def parses(*_):
        ast.parse("x")

    gc.callbacks.append(parses)
    try:
        assert len(syntax.parse("x = [[1]]\n" * 20_000).body) == 20_000
    finally:
        gc.callbacks.remove(parses)
