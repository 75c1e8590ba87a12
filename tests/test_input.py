"""The host's own work beside a virtual chip. Speeds are compared in benchmarks/input_bound.py."""

import math

import pytest
from harness import CUDA_TORCH, sources
from paired_scripts import ON_A_GPU, Checked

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
