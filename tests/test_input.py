"""The host's own work beside a virtual chip. Speeds are compared in benchmarks/input_bound.py."""

from dataclasses import replace

import pytest
from builders import baseline_of, judge, result, told
from harness import CUDA_TORCH, sources
from paired_scripts import Checked

from torchgate.estimate import waiting
from torchgate.formats import baseline as baseline_format
from torchgate.model.baseline import InputCost
from torchgate.model.snapshot import Base, Input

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
SCRIPTS = {
    "fewer_workers": LOADED.format(seconds=0.03, workers="1 if NEW else 3"),
    "slower_items": LOADED.format(seconds="0.04 if NEW else 0.001", workers=2),
    "hidden": LOADED.format(seconds="0.01 if NEW else 0.001", workers=2),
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
            ("slower_items", "time.sleep"),
            ("sleeps_after_a_sync", "time.sleep"),
            ("in_numpy", "numpy.sin"),
            ("own_thread", "time.sleep"),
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

    def test_the_devices_ops_are_no_input(self, checked):
        cost = checked.before["many_tensors"]["cost"]
        assert cost.get("input_time", 0) < cost["host_time"] / 2
        assert not checked.failing("many_tensors")

    def test_a_baseline_keeps_the_input_apart(self, checked):
        stored = checked.project.baseline("cuda-virtual.h100", "fewer_workers")
        assert "input_time" not in stored["cost"]
        assert (stored["input"]["workers"], stored["input"]["loading_sleep"]) == (3, 0.06)

    def test_a_profile_says_whether_the_input_keeps_up(self, checked):
        for snapshot, said in (("before", "the input keeps up"), ("after", "does not keep up")):
            shown = checked.project.cli("profile", f"{snapshot}.json")
            assert said in shown.out.partition("fewer_workers (")[2].partition("\n\n")[0]

    def test_a_spawned_worker_is_measured_too(self, project):
        text = "import time, torch\nfrom torch.utils.data import DataLoader, Dataset\n"
        text += LOADED.format(seconds=0.03, workers="1, multiprocessing_context='spawn'")
        text = text.replace("learn(draw(1 << 16))", "w = torch.ones(2, device='cuda')")
        project.write("train.py", text.replace("update()", "torch.optim.SGD([w]).step()"))
        declared = "script('train.py', virtual='h100', step='torch.optim:SGD.step', phase_budget=0)"
        project.workloads(f"from torchgate import script\n{declared}")
        project.torchgate("run", "-o", "snapshot.json", "--python", CUDA_TORCH, expect=0)
        own = project.measured()["train"]["input"]["rounds"][0]
        assert own["loading_sleep"] == pytest.approx(0.06)


def job(loading, reference=1e-4, workers=4, rounds=3, machine="Test CPU", **more):
    cost = InputCost(
        loading=loading, workers=workers, batches=1, cores=8, reference=reference, machine=machine
    )
    own = Input((replace(cost, **more),) * rounds)
    return result(target="cuda-virtual.h100", cost={"step_time": 0.05, "samples": 64}, input=own)


def stored(old):
    return replace(baseline_of(old), input=old.input.rounds[0])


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
