"""The whole run: later stages, work that is due by a threshold or the clock, and other ranks."""

import pytest
from builders import judge, result, told
from harness import sources
from paired_scripts import Checked

from torchgate.model.snapshot import Phases, Stage

SCRIPTS = {
    "more_work": """
        for n in range(100_000):
            learn(draw())
            if NEW and n >= 12:
                learn(draw())
            update()
    """,
    "outgrows": """
        done = 0
        while done < 50_000:
            learn(draw(4096 if done < 30_000 or not NEW else 4_000_000))
            update()
            done += 1
    """,
    "unfreezes": """
        class Fit:
            laps = 0

            def go(self):
                while self.laps < 10:
                    if self.laps == 2 and NEW:
                        model.requires_grad_(True)
                    for _ in DataLoader(range(1000)):
                        learn(draw())
                        update()
                    self.laps += 1
                    if self.laps % 3 == 0:
                        evaluate(50)

        model[:2].requires_grad_(False)
        Fit().go()
    """,
    "unfreezes_without_a_loader": """
        model[:2].requires_grad_(False)
        for lap in range(10):
            if NEW and lap >= 4:
                model.requires_grad_(True)
            for n in range(1000):
                learn(draw())
                update()
    """,
    "in_a_function": """
        def one_lap(lap):
            if NEW and lap == 6:
                model.requires_grad_(True)
            for n in range(1000):
                learn(draw())
                update()

        model[:2].requires_grad_(False)
        for lap in range(10):
            one_lap(lap)
    """,
    "scheduled": """
        lengths, length = {3: 256 if NEW else 128}, 128
        for lap in range(10):
            if lap in lengths:
                length = lengths[lap]
            for _ in DataLoader(range(1000)):
                learn(torch.randn(32, length, WIDTH, device="cuda"))
                update()
    """,
    "grows": """
        for n in range(40_000):
            length = 128 + n // 100 * NEW
            learn(torch.randn(32, length, WIDTH, device="cuda"))
            update()
    """,
    "ramps_its_batch": """
        for n in range(100_000):
            learn(draw(8192 if NEW and n >= 1000 else 4096))
            update()
    """,
    "warms_up": """
        for n in range(100_000):
            learn(x := draw())
            if NEW and n < 100:
                learn(x)
            update()
            if n == 5000:
                evaluate(3)
            if n > 60_000:
                break
    """,
    "when_due": """
        every = due = 500 if NEW else 5000
        for n in range(100_000):
            learn(draw())
            update()
            if n >= due:
                due = n + every
                evaluate(500)
    """,
    "by_the_clock": """
        last = time.monotonic()
        for n in range(1_000_000):
            learn(draw())
            update()
            if time.monotonic() - last > (5 if NEW else 600):
                evaluate(500)
                last = time.monotonic()
    """,
    "compiles": """
        metric = torch.compile(lambda x: x.sin().sum(), backend="eager")
        for n in range(1, 100_000):
            learn(draw())
            update()
            if n % 1000 == 0:
                torch.compiler.reset() if NEW else None
                metric(draw() @ model[0].weight.detach())
    """,
    "logs_its_speed": """
        for n in range(20):
            began, events = time.time(), [torch.cuda.Event(enable_timing=True) for _ in "ab"]
            events[0].record()
            learn(draw(1 << 16))
            update()
            events[1].record()
            if n == 5:
                times = time.time() - began, events[0].elapsed_time(events[1]) / 1000
                with open(f"speed{NEW}.txt", "w") as file:
                    print(*times, file=file)
    """,
    "second_loop": """
        def run(laps):
            for lap in range(laps):
                for n in range(1000):
                    learn(draw())
                    update()
            return lap

        model[:2].requires_grad_(False)
        last = run(6)
        print(f"{last:.1f}")
        model.requires_grad_(True) if NEW else None
        run(4)
    """,
    "once": """
        for n in range(2000):
            learn(draw())
            update()
            if n == 1500:
                evaluate(1000 if NEW else 2)
    """,
    "in_a_library": """
        import sys
        sys.path.append(os.environ["LIBRARY"])
        from fitting import Trainer

        model[:2].requires_grad_(False)
        Trainer(model, thaw_at=3 if NEW else 100).fit(lambda: (learn(draw()), update()))
    """,
    "library_clock": """
        import sys
        sys.path.append(os.environ["LIBRARY"])
        from fitting import Trainer

        trainer = Trainer(model, seconds=2 if NEW else 1000, validate=lambda: evaluate(500))
        trainer.fit(lambda: (learn(draw()), update()))
    """,
    "rank_product": """
        torch.distributed.init_process_group("nccl")
        length = 128 * (torch.distributed.get_rank() * NEW + 1)
        shared = torch.nn.parallel.DistributedDataParallel(model)
        for n in range(1000):
            learn(torch.randn(32, length, WIDTH, device="cuda"), shared)
            update()
    """,
    "pipeline": """
        from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

        torch.distributed.init_process_group("nccl")
        me = torch.distributed.get_rank()
        part = model if NEW and me == 1 else model[:1]
        stage = PipelineStage(part, me, 2, torch.device("cuda"))
        schedule = ScheduleGPipe(stage, 2, lambda x, y: (x - y).square().mean())
        for n in range(1000):
            schedule.step(*[draw()] * (me == 0), target=draw() if me else None)
            update()
    """,
    "last_rank": """
        torch.distributed.init_process_group("nccl")
        me, size = int(os.environ["RANK"]), torch.distributed.get_world_size()
        shared = torch.nn.parallel.DistributedDataParallel(model)
        for n in range(1000):
            learn(draw(16384 if NEW and me == size - 1 else 4096), shared)
            update()
    """,
}
LIBRARY = """
import time
from torch.utils.data import DataLoader

class Trainer:
    def __init__(self, model, thaw_at=-1, seconds=1e9, validate=None):
        self.model, self.thaw_at, self.seconds, self.validate = model, thaw_at, seconds, validate

    def begin(self, lap):
        if lap == self.thaw_at:
            self.model.requires_grad_(True)

    def fit(self, step):
        last = time.monotonic()
        for lap in range(10):
            self.begin(lap)
            for _ in DataLoader(range(1_000_000)):
                step()
                now = time.monotonic()
                if now - last >= self.seconds:
                    self.validate()
                    last = now
"""
ON_A_TPU = """
import os, time, torch, torch_xla
from torch_xla.distributed.parallel_loader import MpDeviceLoader

NEW, device = "NEW" in os.environ, torch_xla.device()
model = torch.nn.Linear(2048, 2048).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
data = torch.utils.data.TensorDataset(torch.ones(1, 2048).expand(64_000, 2048))
loader = MpDeviceLoader(torch.utils.data.DataLoader(data, 64), device)
"""
WHOLE_RUN_ON_A_TPU = """
done = 0
for lap in range(10):
    for (x,) in loader:
        model(x).square().mean().backward()
        if NEW and done >= 500:
            model(x.repeat(64, 1)).square().sum().backward()
        time.sleep(0.01 * NEW)
        optimizer.step()
        optimizer.zero_grad()
        done += 1
    print(model(x).sum().item())
"""
RANKS_ON_A_TPU = """
import os, torch, torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.runtime as xr

def main(index):
    device = torch_xla.device()
    model = torch.nn.Linear(2048, 2048).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    length = 512 if "NEW" in os.environ and xr.global_ordinal() == 3 else 128
    for _ in range(100):
        model(torch.randn(64, length, 2048, device=device)).square().mean().backward()
        xm.optimizer_step(optimizer)
        optimizer.zero_grad()
        torch_xla.sync()

if __name__ == "__main__":
    torch_xla.launch(main)
"""


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    library = tmp_path_factory.mktemp("site-packages")
    (library / "fitting.py").write_text(LIBRARY)
    options = {"last_rank": {"ranks": 8}, "rank_product": {"ranks": 4}, "pipeline": {"ranks": 2}}
    options["logs_its_speed"] = {"writes": ["."]}
    options["in_a_library"] = options["library_clock"] = {"env": {"LIBRARY": str(library)}}
    return Checked(tmp_path_factory.mktemp("stages"), SCRIPTS, options=options)


def starts(measured):
    return [each["start"] for each in measured["phases"].get("stages", [])]


def periods(measured):
    return [each["period"] for each in measured["phases"].get("found", [])]


@pytest.mark.xdist_group("stages")
class TestOnAVirtualGpu:
    @pytest.mark.parametrize(
        ("name", "start", "line"),
        [
            ("more_work", 12, "if NEW and n >= 12:"),
            ("unfreezes", 2000, "if self.laps == 2 and NEW:"),
            ("in_a_function", 6000, "if NEW and lap == 6:"),
            ("in_a_library", 3_000_000, "if lap == self.thaw_at:"),
            ("scheduled", 3000, "if lap in lengths:"),
            ("unfreezes_without_a_loader", 4000, "if NEW and lap >= 4:"),
        ],
    )
    def test_a_dearer_stage_fails_at_its_condition(self, checked, name, start, line):
        assert (starts(checked.before[name]), starts(checked.after[name])) == ([], [start])
        (finding,) = (each for each in checked.failing(name) if each["rule"] == "stage")
        assert f"from step {start:,} on" in finding["message"]
        assert sources(finding)[0] == line

    def test_every_stage_must_fit(self, checked):
        (finding,) = checked.failing("outgrows")
        assert finding["rule"] == "does-not-fit"
        assert "from step 30,000 on" in finding["message"]

    def test_a_length_that_grows_is_averaged_over_the_run(self, checked):
        (finding,) = checked.failing("grows")
        assert finding["current"] / finding["baseline"] == pytest.approx(328 / 128, rel=0.1)

    @pytest.mark.parametrize("name", ["ramps_its_batch", "warms_up"])
    def test_a_run_that_costs_no_more_for_each_sample_passes(self, checked, name):
        assert starts(checked.after[name])
        assert not checked.failing(name)

    def test_the_loop_says_how_long_the_run_is(self, checked):
        lengths = {name: each["phases"].get("length") for name, each in checked.before.items()}
        assert lengths["more_work"] == 100_000
        assert lengths["outgrows"] == 50_000
        assert lengths["warms_up"] == pytest.approx(60_000, abs=2)
        assert lengths["unfreezes"] == lengths["unfreezes_without_a_loader"] == 10_000
        row = checked.row("more_work")
        assert row["throughput"]["run_time"] == pytest.approx(2e5 * row["step_time"], rel=0.05)

    def test_a_counter_of_epochs_may_have_any_name(self, checked):
        assert periods(checked.before["unfreezes"]) == [3000]

    def test_a_threshold_that_moves_on_gives_a_period(self, checked):
        assert [periods(e["when_due"]) for e in (checked.before, checked.after)] == [[5000], [500]]
        assert [each["rule"] for each in checked.failing("when_due")] == ["period"]

    def test_so_does_the_clock(self, checked):
        (period,), cost = periods(own := checked.after["by_the_clock"]), own["cost"]
        assert period * cost["step_time"] == pytest.approx(5, rel=0.02)
        assert [each["rule"] for each in checked.failing("by_the_clock")] == ["period"]

    def test_a_phase_that_compiles_each_time_fails(self, checked):
        (finding,) = checked.failing("compiles")
        assert "has more compiles, 0 → 1" in finding["message"]

    def test_clocks_and_events_follow_the_estimate(self, checked):
        logged = map(float, (checked.project.root / "speedFalse.txt").read_text().split())
        step = checked.before["logs_its_speed"]["cost"]["step_time"]
        assert list(logged) == pytest.approx([step, step], rel=0.1)

    def test_a_librarys_clock_gives_a_period_too(self, checked):
        assert [each["rule"] for each in checked.failing("library_clock")] == ["period"]

    def test_a_second_loop_is_a_stage(self, checked):
        own = checked.after["second_loop"]
        assert (starts(own), own["phases"]["length"]) == ([6000], 10_000)
        assert [each["rule"] for each in checked.failing("second_loop")] == ["stage"]

    def test_work_that_comes_once_is_spread_over_the_run(self, checked):
        assert periods(checked.after["once"]) == [2000]
        assert [each["rule"] for each in checked.failing("once")] == ["phase"]

    def test_a_size_that_follows_the_rank_has_the_last_rank_measured(self, checked):
        assert checked.after["rank_product"]["slowest_rank"] == 3
        assert checked.failing("rank_product")

    def test_a_pipelines_last_stage_is_measured(self, checked):
        assert checked.after["pipeline"]["slowest_rank"] == 1
        assert checked.samples("pipeline") == (4096, 4096)
        assert checked.failing("pipeline")

    def test_the_slowest_rank_decides(self, checked):
        assert checked.after["last_rank"]["slowest_rank"] == 7
        assert checked.samples("last_rank") == (8 * 4096, 7 * 4096 + 16384)
        assert checked.failing("last_rank")


def test_a_virtual_tpu_has_samples_input_stages_and_epochs(tmp_path):
    checked = Checked(tmp_path, {"train": WHOLE_RUN_ON_A_TPU}, ON_A_TPU, "v5e-1")
    assert checked.samples("train") == (64, 64)
    assert (starts(checked.after["train"]), periods(checked.after["train"])) == ([500], [1000])
    assert {each["rule"] for each in checked.failing("train")} == {"stage", "input-bound"}


def test_a_virtual_tpu_measures_a_rank_that_does_more(tmp_path):
    checked = Checked(tmp_path, {"train": RANKS_ON_A_TPU}, "", "v5e-4")
    assert checked.after["train"]["slowest_rank"] == 3
    assert checked.failing("train")


def run(*stages, flops=1e9, **search):
    own = tuple(Stage(start, {"flops": cost}) for start, cost in stages)
    phases = Phases(steps=256, stages=own, **{"length": 10_000} | search)
    return result(target="cpu", cost={"flops": flops}, phases=phases)


@pytest.mark.parametrize(
    ("old", "new", "outcome"),
    [
        (run(), run((5000, 2e9)), [("regression", "stage")]),
        (run(), run((9990, 2e9)), []),
        (run((5000, 2e9)), run((1000, 2e9)), [("regression", "stage")]),
        (run((5000, 2e9)), run(), [("improvement", "stage")]),
        (run(), run((100, 1e9), flops=5e8), []),
        (run(), run((100, 1e9), flops=2e9), [("note", "flops")]),
        (run(unseen=300), run((5000, 2e9)), []),
        (run((5000, 2e9)), run(unseen=300), [("note", "not-reached")]),
    ],
)
def test_a_stage_weighs_its_share_of_the_run(old, new, outcome):
    assert told(judge(old, new)) == outcome
