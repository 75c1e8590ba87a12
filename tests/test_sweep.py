"""`torchgate sweep`, on virtual chips."""

import json
import math
import random
import signal
import subprocess
import sys
import threading

import pytest

from torchgate.cli import combinations
from torchgate.judge.sweep import ranked
from torchgate.measure.largest import Search, Seen
from torchgate.measure.workers import parallel
from torchgate.measure.workers.process import pause
from torchgate.model.sweep import SWEEP_VERSION, Combination, Sweep, SweepRun
from torchgate.report import html
from torchgate.report import sweep as layout

GIB = 1 << 30
# Each sample takes 128 MiB in a step, and twice that in the evaluation.
SCRIPT = """
import os, sys, time, torch
batch, mode = int(sys.argv[1]), sys.argv[2]
assert mode != "broken", "no such mode"
if mode == "slow": time.sleep(600)
model = torch.nn.Linear(8192, 1, bias=False, device="cuda")
if "RANK" in os.environ:
    torch.distributed.init_process_group("nccl")
    model = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters())
for step in range(1, 1001):
    model(torch.ones(batch, 4096, 8192, device="cuda")).sum().backward()
    optimizer.step()
    if step % 100 == 0 and mode == "evaluates":
        torch.ones(2 * batch, 4096, 8192, device="cuda").sum()
"""


def sweep(project, *options, line="train.py {batch} {mode}", expect=0):
    project.write("train.py", SCRIPT)
    words = "sweep", "--format", "json", *options, "--", *line.split()
    return json.loads(project.torchgate(*words, expect=expect, offline=True).out)["runs"]


def test_the_largest_batch_fits_the_whole_run_and_the_next_does_not(project):
    project.write("torchgate.yml", "chips: {h100: {price: $3.60}}")
    runs = sweep(
        project, "--virtual", "l4,H100", "--param=batch=max", "--param=mode=plain,evaluates"
    )
    assert [each["virtual"] for each in runs] == ["h100", "h100", "l4", "l4"]
    for each in runs:
        batch, size = each["params"]["batch"], GIB / (8 if each["params"]["mode"] == "plain" else 4)
        assert each["fits"] and 0 <= each["capacity"] - each["device_memory"] < size + 2**21
        assert each["device_memory"] == pytest.approx(batch * size, abs=GIB / 4)
        assert batch + 1 in each["measured"] and len(each["measured"]) <= 8
        assert each["samples_per_second"] == pytest.approx(batch / each["step_time"], rel=0.01)
    assert runs[0]["cost"] == pytest.approx(runs[0]["run_time"] / 1000, rel=0.01)
    assert runs[2]["cost"] is None and runs[0]["bound"] == "memory"


def test_ranks_scale_and_a_failure_is_a_row_with_its_cause(project):
    options = "--virtual=h100", "--ranks=1,8", "--param=batch=8,1000", "--param=mode=plain"
    runs = sweep(project, *options, line="torchrun --nproc_per_node=2 train.py {batch} {mode}")
    assert [(e["ranks"], e["fits"], e["place"]) for e in runs] == [
        *((8, True, 1), (1, True, 2), (1, False, 0), (8, False, 0))
    ]
    assert 7 < runs[0]["samples_per_second"] / runs[1]["samples_per_second"] <= 8
    assert "does not fit: it needs 125 GiB" in runs[2]["notes"][0]
    [run] = sweep(project, "--virtual=l4", "--param=batch=max", "--param=mode=broken", expect=3)
    assert run["fits"] is None and "no such mode at train.py:4" in run["notes"][0]


def test_an_interruption_keeps_the_rows_so_far(project):
    project.write("train.py", SCRIPT)
    words = "sweep --format json --jobs 1 --virtual l4 --param m=plain,slow -- train.py 1 {m}"
    command = sys.executable, "-m", "torchgate", *words.split()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=project.root, **pipes) as process:
        next(line for line in process.stderr if "m=slow" in line)
        process.terminate()  # A background job would ignore Ctrl-C, which does the same.
        found = json.loads(process.communicate()[0])
    assert process.returncode == 130 and not found["complete"]
    assert [each["params"] for each in found["runs"]] == [{"m": "plain"}]


def test_an_interruption_that_does_not_wake_the_main_thread_still_ends_the_work():
    finished = []

    def work(key):
        pause(0.1)
        signal.pthread_kill(threading.get_ident(), signal.SIGUSR1)
        pause(60)
        finished.append(key)

    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            list(parallel.side_by_side([1], work, 1, id))
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert not finished


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("--virtual h1000 -- train.py", "no chip 'h1000'"),
        ("--virtual l4 --ranks 0 -- train.py", "whole numbers from 1"),
        ("--virtual l4 --param batch -- train.py", "NAME=V,W"),
        ("--virtual l4 --param batch=1 -- train.py", "has no {batch}"),
        ("--virtual l4 --param a=max --param b=MAX -- train.py {a} {b}", "only one --param"),
        ("--virtual l4 -- train.py {ranks}", "give --ranks"),
        ("--virtual l4 --ranks 8 -- deepspeed train.py", "write {ranks}"),
        ("--virtual l4,t4 --ranks 1,2,3,4,5,6 --param a=1,2,3,4,5,6 -- train.py {a}", "72 comb"),
        ("--virtual l4", "launch line after --"),
    ],
)
def test_bad_usage_is_refused_before_anything_runs(project, words, said):
    project.write("train.py", "")
    done = project.cli("sweep", *words.split())
    assert done.code == 2 and said in done.err


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("A=1 torchrun --nproc_per_node 8 -m a.b -- --lr 0.1", "A=1 -m a.b --lr 0.1"),
        ("torchrun --nproc_per_node 8 a.py --out {ranks}", "a.py --out 2"),
        ("deepspeed --num_gpus {ranks} a.py {}", "deepspeed --num_gpus 2 a.py {}"),
    ],
)
def test_ranks_take_the_place_of_a_launchers_own_number(typed, expected):
    assert combinations.line(typed.split(), Combination("l4", 2, ()), 2) == expected.split()


def searched(needed, capacity):
    search = Search(capacity, [])
    while trials := search.next():
        for each in trials:
            size = needed(each.value, each.is_whole)
            search.add(Seen(each, size, capacity) if size else Seen(each))
    return search


@pytest.mark.parametrize("seed", range(200))
def test_the_search_finds_the_edge_of_any_growing_memory(seed):
    chance = random.Random(seed)
    fixed, each, later = chance.uniform(1, 70), 10 ** chance.uniform(-4, 1.5), chance.choice((1, 2))
    power, floor = chance.choice((1, 1, 2)), chance.choice((0, 0, 75))

    def needed(value, is_whole=True):
        return max(fixed + each * value**power * (later if is_whole else 1), floor + value / 1e9)

    search = searched(needed, 80)
    assert needed(search.best + 1) > 80 and (not search.best or needed(search.best) <= 80)
    assert len(search.own) <= 6 or (power, floor, later) != (1, 0, 1)


def test_a_scripts_own_limit_is_found_and_no_limit_ends_the_search():
    assert searched(lambda value, _: value <= 100 and 1 + value / 100, 80).best == 100
    assert searched(lambda *_: None, 80).best == 0
    assert searched(lambda value, _: value % 8 == 0 and 1 + value / 10, 80).best == 784
    assert (
        searched(lambda value, whole: (value <= 100 or not whole) and 1 + value / 10, 80).best
        == 100
    )
    assert searched(lambda _, is_whole: 100 if is_whole else 1, 80).best == 0
    assert len(searched(lambda value, is_whole: not is_whole and 1 + value / 10, 80).own) < 10
    assert len(searched(lambda value, _: 1 + min(value, 1000) / 100, 80).own) < 10
    assert searched(lambda *_: 1, 80).is_unbounded and math.isinf(searched(lambda *_: 1, 80).above)


def run(speed, name="b"):
    return SweepRun("h100", 1, {"a": name}, True, 1, speed, GIB, 2 * GIB, "compute")


def test_differences_within_the_estimates_range_are_ties():
    found = ranked([run(80), run(100), run(95), run(78), run(50)])
    assert [(e.samples_per_second, e.place) for e in found] == [
        *((100, 1), (95, 1), (80, 3), (78, 3), (50, 5))
    ]
    lines = layout.text(Sweep(SWEEP_VERSION, found)).splitlines()
    assert [each.split()[0] for each in lines[:6]] == ["place", "1=", "1=", "3=", "3=", "5"]


def test_a_value_stays_text_in_each_format():
    found = Sweep(SWEEP_VERSION, ranked([run(1, "<script>|@you\n::error::")]))
    assert "<script>" not in (page := html.render_sweep(found)) and page.count("<img") == 2
    assert r"\<script\>\|@&#8203;you" in layout.markdown(found)
    assert "\n::" not in layout.text(found)
