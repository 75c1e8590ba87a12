"""The host's own work in phases and later stages, beside a virtual chip."""

from dataclasses import replace

import pytest
from builders import baseline_of, judge, result, told
from harness import sources
from paired_scripts import Checked

from torchgate.model.baseline import InputCost
from torchgate.model.snapshot import Input, Phases

EARLY = """
class Rows(Dataset):
    def __len__(self):
        return 20

    def __getitem__(self, number):
        time.sleep(0.06 * NEW)
        return number

for step in range(5000):
    if step % {period} == 4:
        for _ in DataLoader(Rows(), num_workers=2):
            model(draw(64))
    learn(draw())
    update()
"""
SCRIPTS = {
    "sleeps": """
        for step in range(5000):
            learn(draw())
            update()
            if step % 100 == 99:
                time.sleep(0.3 * NEW)
    """,
    "in_the_steady_steps": EARLY.format(period=8),
    "in_the_steady_steps_and_then_rarely": EARLY.format(period=300),
    "collects": """
        import gc
        for step in range(5000):
            learn(draw())
            update()
            if step % 10 == 9:
                gc.collect(2 if NEW else 0)
    """,
    "metrics": """
        import numpy
        table = numpy.random.rand(900, 900)
        for epoch in range(10):
            for _ in DataLoader(range(20)):
                learn(draw())
                update()
            numpy.linalg.svd(table if NEW else table[:2])
    """,
    "parses": """
        import json
        text = json.dumps([[number] for number in range(2_000_000 if NEW else 2)])
        for step in range(5000):
            learn(draw())
            update()
            if step % 20 == 19:
                json.loads(text)
    """,
    "reads_and_computes_on_one_line": """
        import numpy
        table = numpy.random.rand(2000, 2000)
        for step in range(5000):
            learn(x := draw())
            update()
            if step % 20 == 19:
                x[0, 0].item() * ((table @ table)[0, 0] if NEW else 1)
    """,
    "computes_and_uploads_on_one_line": """
        import numpy
        table = numpy.random.rand(2000, 2000)
        for step in range(5000):
            learn(draw())
            update()
            if step % 20 == 19:
                torch.from_numpy((table @ table if NEW else table)[0]).cuda()
    """,
    "evaluations_loader": """
        class Rows(Dataset):
            def __len__(self):
                return 40

            def __getitem__(self, number):
                time.sleep(0.02 * NEW)
                return number

        for epoch in range(10):
            for _ in DataLoader(range(200)):
                learn(draw())
                update()
            for _ in DataLoader(Rows(), 4, num_workers=2):
                evaluate(1)
    """,
    "evaluation_loses_its_workers": """
        class Rows(Dataset):
            def __len__(self):
                return 40

            def __getitem__(self, number):
                time.sleep(0.01)
                return torch.ones(8).neg()

        for epoch in range(10):
            for _ in DataLoader(range(200)):
                learn(draw())
                update()
            for _ in DataLoader(Rows(), 4, num_workers=0 if NEW else 2):
                evaluate(1)
    """,
    "evaluation_computes_without_workers": """
        import numpy
        table = numpy.random.rand(700, 700)

        class Rows(Dataset):
            def __len__(self):
                return 40

            def __getitem__(self, number):
                return (numpy.matmul(table, table) if NEW else table)[0, :8]

        for epoch in range(10):
            for _ in DataLoader(range(20)):
                learn(draw())
                update()
            for _ in DataLoader(Rows(), 4):
                evaluate(1)
    """,
    "equal_seeds": """
        class Rows(Dataset):
            def __len__(self):
                return 40

            def __getitem__(self, number):
                time.sleep(0.02 * NEW)
                return number

        def load(rows, size):
            return DataLoader(rows, size, num_workers=2, generator=torch.Generator().manual_seed(0))

        for epoch in range(10):
            for _ in load(range(200), 1):
                learn(draw())
                update()
            for _ in load(Rows(), 4):
                evaluate(1)
    """,
    "constructors": """
        import pickle
        for step in range(5000):
            learn(draw())
            update()
            if step % 100 == 99:
                with torch.device("cuda"):
                    draw(1)[0, :2] * torch.tensor([1.0, 2.0])
                pickle.dumps(torch.from_numpy)
                evaluate(1)
    """,
    "raises": """
        for step in range(5000):
            learn(draw())
            update()
            if step % 100 == 99 and NEW:
                open("missing.json")
    """,
    "later": """
        for step in range(5000):
            learn(draw())
            if step >= 1000:
                time.sleep(0.02 * NEW)
            update()
    """,
    "imports": """
        for step in range(5000):
            learn(draw())
            update()
            if NEW and step % 100 == 99:
                import sympy.physics.units
    """,
}


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    return Checked(tmp_path_factory.mktemp("periodic"), SCRIPTS)


@pytest.mark.xdist_group("periodic input")
class TestOnAVirtualGpu:
    @pytest.mark.parametrize(
        ("name", "line"),
        [
            ("sleeps", "time.sleep"),
            ("collects", "gc.collect"),
            ("in_the_steady_steps", "time.sleep"),
            ("in_the_steady_steps_and_then_rarely", "time.sleep"),
            ("metrics", "numpy.linalg.svd"),
            ("parses", "json.loads"),
            ("reads_and_computes_on_one_line", "table @ table"),
            ("computes_and_uploads_on_one_line", "table @ table"),
            ("evaluations_loader", "time.sleep"),
            ("evaluation_loses_its_workers", "time.sleep"),
            ("evaluation_computes_without_workers", "numpy.matmul"),
            ("later", "time.sleep"),
        ],
    )
    def test_a_chip_that_waits_there_fails_at_the_line(self, checked, name, line):
        (finding,) = checked.failing(name)
        assert finding["rule"] == "input-bound"
        assert line in sources(finding)[0]

    @pytest.mark.parametrize(
        ("name", "seconds"),
        [
            ("sleeps", 0.3 / 100),
            ("evaluations_loader", 0.4 / 200),
            ("in_the_steady_steps", 0.6 / 8),
            ("in_the_steady_steps_and_then_rarely", 0.6 / 300),
            ("equal_seeds", 0.4 / 200),
            ("evaluation_loses_its_workers", 0.4 / 200),
            ("later", 0.02 * 0.8),
        ],
    )
    def test_it_is_spread_over_the_steps(self, checked, name, seconds):
        own = checked.after[name]["input"]["cost"]
        assert own["periodic_sleep"] == pytest.approx(seconds, rel=0.01)
        assert not checked.after[name]["phases"].get("host")

    def test_torchs_constructors_work_there_as_elsewhere(self, checked):
        (phase,) = checked.after["constructors"]["phases"]["found"]
        assert not phase.get("partial")

    def test_a_phase_that_raises_before_any_work_gets_a_note(self, checked):
        notes = [each["message"] for each in checked.done.findings("raises", "note")]
        assert any("it raised FileNotFoundError" in each for each in notes)
        assert not checked.failing("raises")

    def test_what_only_a_first_run_does_is_left_out(self, checked):
        assert not checked.failing("imports")


def job(searched=True, step=0.05, **cost):
    own = Input(InputCost(**cost), 3)
    figures = {"step_time": step, "samples": 64}
    phases = Phases(steps=256) if searched else None
    return result(target="cuda-virtual.h100", cost=figures, input=own, phases=phases)


@pytest.mark.parametrize(
    ("old", "new", "fails"),
    [
        (job(periodic=0.02), job(periodic=0.038), False),
        (job(periodic=0.02), job(periodic=0.05), True),
        (job(periodic=0.02), job(periodic=0.02, periodic_sleep=0.005), True),
        (job(periodic=0.02), job(periodic=0.05, periodic_slack=0.04), False),
        (job(step=0.001), job(step=0.001, periodic_sleep=0.001), True),
        (job(periodic=0.02, periodic_reference=1), job(periodic=0.05, periodic_reference=2), False),
        (job(periodic=0.04, periodic_slack=0.04), job(periodic=0.04, periodic_slack=0.01), False),
        (job(searched=False), job(periodic=0.05), False),
    ],
    ids=[
        "noise",
        "doubled",
        "a sleep",
        "hidden",
        "short",
        "a slower machine",
        "a faster phase",
        "not looked for before",
    ],
)
def test_cpu_time_there_must_double(old, new, fails):
    stored = replace(baseline_of(old), input=old.input.cost)
    assert (("regression", "input-bound") in told(judge(stored, new))) == fails


@pytest.mark.parametrize(("sleep", "outcome"), [(0.04, []), (0.01, []), (0.05, ["regression"])])
def test_a_phase_may_come_after_as_many_steps_or_as_many_samples(sleep, outcome):
    old, new = job(periodic_sleep=0.04), job(periodic_sleep=sleep)
    new = replace(new, cost={"step_time": 0.0125, "samples": 16})
    found = told(judge(replace(baseline_of(old), input=old.input.cost), new))
    assert [status for status, rule in found if rule == "input-bound"] == outcome
