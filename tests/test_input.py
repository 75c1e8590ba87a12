"""The host's own work beside a virtual chip. Speeds are compared in benchmarks/input_bound.py."""

import math
from dataclasses import replace
from functools import reduce

import pytest
from builders import baseline_of, judge, result, snapshot, told
from harness import CUDA_TORCH, sources
from paired_scripts import ON_A_GPU, Checked

from torchgate.analysis.host_work import with_parts, with_round
from torchgate.estimate import waiting
from torchgate.formats import baseline as baseline_format
from torchgate.judge.merge import merge
from torchgate.judge.profile import profile
from torchgate.model.baseline import InputCost
from torchgate.model.policy import Policy, Settings
from torchgate.model.snapshot import Base, CpuTime, Input
from torchgate.rules.input_times import wants_round

LOADED = """
class Rows(Dataset):
    def __len__(self):
        return 100_000

    def __getitem__(self, number):
        time.sleep({seconds})
        return number

if __name__ == "__main__":
    loader = DataLoader(Rows(), 2, num_workers={workers})
    for rows in loader:
        learn(draw(1 << 16))
        update()
"""
IN_PYTHON = """
class Rows(Dataset):
    def __len__(self):
        return 100_000

    def __getitem__(self, number):
        for _ in range({calls}):
            torch.ones(2).neg()
        return torch.full((4,), number, device={device})

for rows in DataLoader(Rows(), 64, num_workers={workers}, collate_fn={collate}):
    learn(draw(1 << 14))
    update()
"""
COLLECTS = """
import gc
{}
for step in range(40):
    learn(draw(1 << 14))
    update()
    gc.collect(generation=2 if NEW else 0)
"""
IN_MAIN = {"calls": 0, "device": None, "workers": 0, "collate": None}
UPLOADING = "lambda rows: torch.stack(rows).cuda()"
SCRIPTS = {
    "no_workers": LOADED.format(seconds=0.05, workers="0 if NEW else 3"),
    "more_python": IN_PYTHON.format_map(IN_MAIN | {"calls": "400 if NEW else 0"}),
    "collate_uploads": IN_PYTHON.format_map(
        IN_MAIN | {"calls": "3 if NEW else 0", "collate": UPLOADING}
    ),
    "items_on_the_chip": IN_PYTHON.format_map(IN_MAIN | {"device": "'cuda' if NEW else None"}),
    "fewer_workers": LOADED.format(seconds=0.03, workers="1 if NEW else 3"),
    "slower_items": LOADED.format(seconds="0.04 if NEW else 0.001", workers=2),
    "hidden": LOADED.format(seconds="0.01 if NEW else 0.001", workers=2),
    "whole_batches": """
        class Rows(Dataset):
            def __len__(self):
                return 1000

            def __getitems__(self, numbers):
                assert type(numbers) is list
                time.sleep(0.01)
                return [number for number in numbers]

        for rows in DataLoader(Rows(), 8, num_workers=2):
            learn(draw())
            update()
    """,
    "sleeps": """
        for step in range(40):
            learn(draw(1 << 16))
            time.sleep(0.01 if NEW else 0)
            update()
    """,
    "sleeps_after_a_sync": """
        for step in range(40):
            learn(draw(1 << 16))
            torch.cuda.synchronize()
            time.sleep(0.01 if NEW else 0)
            update()
    """,
    "collects": COLLECTS.format(""),
    "collects_after_freezing": COLLECTS.format("gc.freeze()"),
    "in_numpy": """
        import numpy
        table = numpy.random.rand(700, 700)
        for step in range(20):
            learn(draw(256))
            if NEW:
                x = torch.from_numpy(numpy.sin(table @ table)[:1]).cuda()
            else:
                x = draw() @ model[0].weight
            update()
    """,
    "many_tensors": """
        layers = torch.nn.Sequential(*(torch.nn.Linear(64, 64, device="cuda") for _ in range(128)))
        optimizer = torch.optim.AdamW(layers.parameters())
        for step in range(20):
            learn(torch.randn(8, 64, device="cuda"), layers)
            update()
    """,
    "pool": """
        from concurrent.futures import ThreadPoolExecutor

        def load():
            time.sleep(0.06)

        pool = ThreadPoolExecutor(32)
        ahead = [pool.submit(load) for _ in range(1 if NEW else 4)]
        for step in range(12):
            ahead.pop(0).result()
            ahead.append(pool.submit(load))
            learn(draw(1 << 16))
            update()
    """,
    "new_pools": """
        from concurrent.futures import ThreadPoolExecutor

        def load(number):
            time.sleep(0.03 * NEW)

        pools = []
        for step in range(12):
            pools.append(ThreadPoolExecutor(4))
            list(pools[-1].map(load, range(8)))
            learn(draw(1 << 16))
            update()
    """,
    "producer_in_a_pool": """
        from concurrent.futures import ThreadPoolExecutor
        ready = queue.Queue()

        def fill():
            for _ in range(20):
                time.sleep(0.06 if NEW else 0.001)
                ready.put(1 << 16)

        ThreadPoolExecutor(1).submit(fill)
        for step in range(20):
            learn(draw(ready.get()))
            update()
    """,
    "own_thread": """
        ready = queue.Queue(2)

        def fill():
            while True:
                time.sleep(0.06 if NEW else 0.001)
                ready.put(1 << 16)

        threading.Thread(target=fill, daemon=True).start()
        for step in range(20):
            learn(draw(ready.get()))
            update()
    """,
}


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    options = {name: {"phase_budget": 0} for name in SCRIPTS}
    return Checked(tmp_path_factory.mktemp("input"), SCRIPTS, options=options)


@pytest.mark.xdist_group("input")
class TestOnAVirtualGpu:
    @pytest.mark.parametrize(
        ("name", "line"),
        [
            ("fewer_workers", "DataLoader"),
            ("no_workers", "DataLoader"),
            ("more_python", "torch.ones(2)"),
            ("slower_items", "time.sleep"),
            ("sleeps_after_a_sync", "time.sleep"),
            ("collects", "gc.collect"),
            ("in_numpy", "numpy.sin"),
            ("new_pools", "time.sleep"),
            ("producer_in_a_pool", "time.sleep"),
            ("own_thread", "time.sleep"),
            ("pool", "time.sleep"),
        ],
    )
    def test_a_chip_that_waits_fails_at_the_line(self, checked, name, line):
        (finding,) = (each for each in checked.failing(name) if each["rule"] == "input-bound")
        assert line in sources(finding)[0]
        assert not checked.done.findings(name, "improvement")

    @pytest.mark.parametrize("name", ["hidden", "sleeps"])
    def test_work_that_the_step_hides_passes(self, checked, name):
        assert checked.after[name]["cost"]["input_time"] >= 0.01
        assert not checked.failing(name)

    def test_a_collection_skips_what_the_program_has_frozen(self, checked):
        assert not checked.failing("collects_after_freezing")

    @pytest.mark.parametrize("name", ["no_workers", "more_python"])
    def test_a_loader_without_workers_is_input_and_no_part_of_the_estimate(self, checked, name):
        (finding,) = checked.failing(name)
        assert "The loader has no workers" in finding["details"][0]
        steps = [each[name]["cost"]["step_time"] for each in (checked.before, checked.after)]
        assert steps[1] == pytest.approx(steps[0], rel=0.01)

    def test_the_workers_that_are_advised_keep_up(self, checked):
        cost = checked.after["no_workers"]["cost"]
        assert cost["input_time"] == pytest.approx(0.1, rel=0.1)
        enough = math.ceil(cost["input_time"] / cost["step_time"])
        assert checked.failing("no_workers")[0]["advice"].startswith(f"Use {enough} workers")

    def test_a_loader_may_upload_its_batch(self, checked):
        before, after = (each["collate_uploads"] for each in (checked.before, checked.after))
        assert after["steady"]["counts"]["transfers_to_device"] == [1] * 8
        assert after["cost"]["dispatched_ops"] == before["cost"]["dispatched_ops"]

    def test_a_loader_that_works_on_the_chip_is_part_of_the_step(self, checked):
        before, after = (e["items_on_the_chip"]["cost"] for e in (checked.before, checked.after))
        assert after["kernels"] >= before["kernels"] + 64
        assert after["python_calls"] >= before["python_calls"] + 64

    def test_the_devices_ops_are_no_input(self, checked):
        cost = checked.before["many_tensors"]["cost"]
        assert cost.get("input_time", 0) < cost["host_time"] / 2
        assert not checked.failing("many_tensors")

    @pytest.mark.parametrize(
        ("name", "laps"), [("fewer_workers", 2), ("no_workers", 2), ("more_python", 16)]
    )
    def test_a_batch_is_timed_by_its_samples(self, checked, name, laps):
        parts = [p for n, p in checked.after[name]["input"]["parts"].items() if n != "calls"]
        assert len(parts) >= 8 and all(each["reference"] for each in parts)
        assert sum(each["share"] for each in parts) == pytest.approx(laps)

    def test_a_dataset_that_takes_whole_batches_gets_a_plain_list(self, checked):
        parts = checked.after["whole_batches"]["input"]["parts"]
        assert sum(parts[name]["share"] for name in parts if name != "calls") == pytest.approx(1)

    def test_a_baseline_keeps_the_input_apart(self, checked):
        stored = checked.project.baseline("cuda-virtual.h100", "fewer_workers")
        assert "input_time" not in stored["cost"]
        assert (stored["input"]["workers"], stored["input"]["loading_sleep"]) == (3, 0.06)

    def test_a_profile_says_whether_the_input_keeps_up(self, checked):
        for side, said in (("before", "the input keeps up"), ("after", "does not keep up")):
            shown = checked.project.cli("profile", f"{side}.json")
            assert said in shown.out.partition("fewer_workers (")[2].partition("\n\n")[0]

    def test_a_spawned_worker_is_measured_too(self, project):
        text = "import time, torch\nfrom torch.utils.data import DataLoader, Dataset\n"
        text += LOADED.format(seconds=0.03, workers="1, multiprocessing_context='spawn'")
        text = text.replace("learn(draw(1 << 16))", "w = torch.ones(2, device='cuda')")
        project.write("train.py", text.replace("update()", "torch.optim.SGD([w]).step()"))
        declared = "script('train.py', virtual='h100', step='torch.optim:SGD.step', phase_budget=0)"
        project.workloads(f"from torchgate import script\n{declared}")
        project.torchgate("run", "-o", "snapshot.json", "--python", CUDA_TORCH, expect=0)
        own = project.measured()["train"]["input"]["cost"]
        assert own["loading_sleep"] == pytest.approx(0.06)


def test_blame_proves_which_hunk_slowed_the_input(project):
    project.write("pauses.py", "PAUSE = 0.001\n" + "# a comment\n" * 20 + "OTHER = 1\n")
    loop = LOADED.format(seconds="pauses.PAUSE", workers=2)
    project.write("train.py", f"{ON_A_GPU}import pauses{loop}")
    declared = "script('train.py', virtual='h100', phase_budget=0)"
    project.workloads(f"from torchgate import script\n{declared}")
    project.torchgate("update", "--python", CUDA_TORCH, expect=0)
    project.commit()
    project.edit("pauses.py", "0.001", "0.05")
    project.edit("pauses.py", "OTHER = 1", "OTHER = 2")
    done = project.check("--against", "HEAD", "--blame", "--python", CUDA_TORCH, expect=1)
    (finding,) = done.findings("train", "regression")
    assert finding["details"][0] == "Checked: undoing pauses.py:1 alone removes this regression."


def job(loading, reference=1e-4, workers=4, rounds=3, machine="Test CPU", step=0.05, **more):
    cost = InputCost(
        loading=loading, workers=workers, batches=1, cores=8, reference=reference, machine=machine
    )
    own = Input(replace(cost, **more), rounds)
    return result(target="cuda-virtual.h100", cost={"step_time": step, "samples": 64}, input=own)


def batch(samples, step, host):
    own = Input(InputCost(host=host), 3)
    cost = {"step_time": step, "samples": samples}
    return result(target="cuda-virtual.h100", cost=cost, input=own)


def stored(old):
    return replace(baseline_of(old), input=old.input.cost)


def test_the_finding_says_how_many_workers_keep_up():
    (finding,) = judge(stored(job(0.1)), job(0.3)).findings
    assert finding.message == "33% fewer samples a second, about 1,280 → 853"
    assert finding.details == (
        "The chip now waits for its input. A batch takes 4 workers 75.0 ms, "
        "and the step takes 50.0 ms.",
    )
    assert finding.advice.startswith("Use 6 workers or more")
    assert "cannot keep up" in judge(stored(job(0.1)), job(0.5)).findings[0].advice


@pytest.mark.parametrize(
    ("new", "outcome"),
    [
        (job(0.42), []),
        (job(0.5), [("regression", "input-bound")]),
        (job(0.5, rounds=1), [("inconclusive", "input-bound")]),
        (job(0.5, reference=1.3e-4), [("inconclusive", "input-bound")]),
        (job(0.6, machine="Another CPU"), [("inconclusive", "input-bound")]),
        (job(0.4, workers=3, machine="Another CPU"), [("regression", "input-bound")]),
        (job(0.2), [("improvement", "input-bound")]),
        (job(0.4, start=30), [("note", "start-up")]),
    ],
)
def test_cpu_time_gets_the_care_of_a_timing(new, outcome):
    assert told(judge(stored(job(0.4)), new)) == outcome


@pytest.mark.parametrize(("old", "new", "fails"), [(2.8, 3.5, True), (1.6, 2.0, False)])
def test_a_short_step_fails_from_half_a_millisecond_on(old, new, fails):
    old, new = (job(each / 1000, workers=1, step=1e-4) for each in (old, new))
    assert told(judge(stored(old), new)) == [("regression", "input-bound")] * fails


def measured(*rounds):
    """Each round has each batch's seconds, with the reference loop's beside it."""
    own, inputs = job(0), []
    for batches in rounds:
        parts = {str(n): CpuTime(*each, 1 / len(batches), True) for n, each in enumerate(batches)}
        inputs.append(Input(with_parts(own.input.cost, parts.values()), 1, parts))
    return reduce(with_round, inputs[1:], replace(own, input=inputs[0]))


def test_each_batch_keeps_its_least_time_with_the_machines_speed_at_that_time():
    own = measured([(0.3, 1.7e-4), (0.6, 1e-4)], [(0.2, 1e-4), (0.9, 1.7e-4)], [(0.3, 1.7e-4)])
    assert (own.input.cost.loading, own.input.cost.reference) == pytest.approx((0.4, 1e-4))
    assert (own.input.rounds, own.cost["input_time"]) == (3, 0.1)


def test_a_slowdown_fails_though_the_machine_was_slow_in_most_rounds():
    own = measured([(0.7, 1.7e-4)], [(0.5, 1e-4)], [(0.7, 1.7e-4)])
    assert told(judge(stored(job(0.4)), own)) == [("regression", "input-bound")]


@pytest.mark.parametrize(("reference", "rounds"), [(1e-4, 5), (1.7e-4, 12)])
@pytest.mark.parametrize("old", [None, job(0.22)], ids=["a baseline", "a failure"])
def test_rounds_go_on_while_a_batch_has_only_met_a_slow_machine(old, reference, rounds):
    so_far = (measured(*[[(0.4, 1e-4), (0.4, reference)]] * n) for n in range(1, 20))
    baseline = old and stored(old)
    enough = next(e for e in so_far if not wants_round(e, baseline, Settings(), store=not old))
    assert enough.input.rounds == rounds


def test_a_batch_that_always_met_a_slow_machine_does_not_fail():
    own = measured(*[[(0.4, 1e-4), (0.4, 1e-4), (0.68, 1.7e-4)]] * 5)
    assert told(judge(stored(job(0.4)), own)) == [("inconclusive", "input-bound")]


@pytest.mark.parametrize(
    ("new", "fails"),
    [
        (job(0.1, step=0.06), False),
        (job(0.3, step=0.06), False),
        (job(0.3, step=0.06, rounds=1), True),
        (job(0.3, step=0.06, reference=0.75e-4), True),
        (job(0.1, step=0.11), True),
        (job(0.4, step=0.06, workers=8), True),
    ],
    ids=["faster", "a quarter", "unconfirmed", "a faster machine", "slower in all", "more workers"],
)
def test_a_step_may_take_work_over_from_the_host(new, fails):
    assert (("regression", "step-time") in told(judge(stored(job(0.4)), new))) == fails


@pytest.mark.parametrize(
    ("loading", "step", "is_wanted"),
    [(0.3, 0.06, True), (0.3, 0.05, False), (0.4, 0.06, False), (0.1, 0.06, False)],
)
def test_a_small_gain_is_measured_again_if_it_would_excuse_the_step(loading, step, is_wanted):
    new = job(loading, step=step, rounds=1)
    assert wants_round(new, stored(job(0.4)), Settings(), store=False) == is_wanted


def test_input_that_was_too_short_to_count_grows_with_the_batch():
    found = told(judge(stored(batch(64, 0.001, 0)), batch(256, 0.004, 0.0036)))
    assert ("regression", "input-bound") not in found


@pytest.mark.parametrize(("loading", "is_said"), [(0.1, False), (0.4, True)])
def test_a_profile_says_that_a_shorter_step_would_only_wait_longer(loading, is_said):
    own = job(loading)
    own = replace(own, cost=own.cost | {"exposed_time.layout": 0.01})
    (saving,) = (
        e for e in profile(merge([snapshot(own)]), Policy()).findings if e.rule == "step-time"
    )
    assert ("The job gains that only once its input keeps up." in saving.details) == is_said


def test_a_smaller_batch_is_reported_with_the_input_that_it_still_has():
    report = judge(stored(batch(1000, 0.001, 0.004)), batch(100, 0.0006, 0))
    assert report.findings[0].message == "50% fewer samples a second, about 200,000 → 100,000"
    estimate = report.workloads[0].estimate
    assert (estimate.samples_before, estimate.throughput.samples) == (200_000, 100_000)


def test_the_base_decides_if_there_is_one():
    slower = job(0.8)
    assert told(judge(stored(job(0.4)), replace(slower, base=Base("main", slower)))) == []
    with_base = replace(slower, base=Base("main", job(0.4)))
    assert told(judge(baseline_of(slower), with_base)) == [("regression", "input-bound")]


def test_a_baseline_without_input_does_not_judge_it():
    assert told(judge(baseline_of(job(0.1)), job(0.8))) == []


def test_workers_beyond_the_cores_overlap_only_their_sleeps():
    cost = InputCost(loading=0.8, loading_sleep=0.8, workers=32, cores=8)
    assert waiting.loading_time(cost) == 0.1


def test_the_input_survives_its_file():
    old = stored(job(0.4, lines={"123456": 0.3, "1e3456": 0.1}))
    text = baseline_format.encode(old).encode()
    assert baseline_format.decode("file", text, old.target, old.workload).input == old.input
