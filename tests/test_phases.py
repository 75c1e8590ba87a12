"""Periodic work in real loops: how it is found, counted and kept out of the ordinary step."""

import json
import textwrap

import pytest
from harness import ROOT, Project, sources

SET_UP = """
import random, socket, subprocess, sys, types, urllib.request
import torch

device = "{device}"
if device == "xla":
    import torch_xla
model = torch.nn.Linear(64, 64, bias=False).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
x = torch.ones(32, 64).to(device)

def train():
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if device == "xla":
        torch_xla.sync()
    return loss

def evaluate(batches):
    with torch.no_grad():
        total = sum(model(x + n).sum() for n in range(batches))
    return total.item()
"""
BATCH_FLOPS = 2 * 32 * 64 * 64
LOOP = """
for step in range(100_000):
    loss = train()
    if step % 10 == 0:
        print(loss.item())
    if step % 500 == 0:
        evaluate(40)
"""


def write(project, name, loop, device="cpu", **options):
    project.write(f"{name}.py", SET_UP.format(device=device) + textwrap.dedent(loop))
    where = {} if "virtual" in options else {"device": device}
    declared = f"import torchgate\ntorchgate.script('{name}.py', timing=False, **{where | options})"
    project.write(f"workloads/w_{name}.py", declared)


def found(result):
    return {each["at"]["source"]: each for each in result["phases"].get("found", [])}


def periods(result):
    return {source: each["period"] for source, each in found(result).items()}


LOOPS = {
    "conditions": """
        state = types.SimpleNamespace(done=0)
        counts = {"seen": 0}
        def main(every=700):
            for step in range(100_000):
                is_due = (step + 1) % every == 0
                loss = train()
                state.done += 1
                counts["seen"] += 32
                if step % 20 == 0: print(loss.item())
                if not state.done % 300:
                    evaluate(1)
                    if state.done % 9000 == 0:
                        torch.save(model.state_dict(), "model.pt")
                if is_due:
                    evaluate(2)
                if counts["seen"] % 32_000 != 0:
                    continue
                evaluate(3)
        main()
    """,
    "epochs": """
        loader = torch.utils.data.DataLoader(range(9000), batch_size=3)
        for epoch in range(1):
            for number, _ in enumerate(loader):
                if number % 2:
                    train()
            evaluate(5)
        evaluate(6)
    """,
    "every_few_epochs": """
        loader = torch.utils.data.DataLoader(range(700))
        for e in range(3):
            for _ in loader:
                train()
            evaluate(1)
            if e % 5 == 0:
                evaluate(2)
            if (e + 1) % 20 == 0:
                evaluate(3)
    """,
    "countdown": """
        left = 40
        for step in range(100_000):
            train()
            left -= 1
            if not left:
                left = 40
                evaluate(1)
            if random.random() < 0.2:
                evaluate(2)
            if step == 77:
                evaluate(3)
            if step % 3 == 0:
                evaluate(4)
            if "--debug" in sys.argv:
                print(x)
            if step < 0:
                raise ValueError(step)
    """,
    "in_the_steady_steps": """
        for step in range(100_000):
            train()
            if step % 25 == 7:
                evaluate(1)
    """,
    "raises": """
        for step in range(1, 100_000):
            train()
            if step % 100 == 0:
                evaluate(1)
                open("missing/file")
            if step % 200 == 0:
                evaluate(2)
    """,
    "endless": """
        for step in range(1, 100_000):
            train()
            if step % 100 == 0:
                evaluate(10**9)
    """,
    "starts_a_program": """
        for step in range(1, 100_000):
            train()
            if step % 100 == 0:
                evaluate(1)
                subprocess.run([sys.executable, "-c", "print('done')"])
    """,
    "short": """
        for step in range(1, 11):
            train()
            if step % 1000 == 0:
                evaluate(1)
        evaluate(2)
    """,
}
FUNCTION = """
    @workload(timing=False)
    def function():
        x, calls = torch.ones(32, 64), 0

        def step():
            nonlocal calls
            calls += 1
            y = x @ x.T
            if calls % 400 == 0:
                torch.save(y @ y, "model.pt")

        return step
"""


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("phases"))
    for name, loop in LOOPS.items():
        write(project, name, loop, **{"phase_budget": 0.05} if name == "endless" else {})
    write(project, "lazy", LOOP, "xla")
    project.workloads(FUNCTION)
    project.write("model.pt", "the user's own")
    project.torchgate("run", "-o", "snapshot.json", expect=0)
    return project


@pytest.mark.xdist_group("phases")
class TestSearch:
    def test_a_condition_gives_its_period_however_it_is_written(self, measured):
        result = measured.measured()["conditions"]
        assert periods(result) == {
            "if step % 20 == 0: print(loss.item())": 20,
            "evaluate(1)": 300,
            "evaluate(2)": 700,
            "evaluate(3)": 1000,
            'torch.save(model.state_dict(), "model.pt")': 9000,
        }
        for batches in (1, 2, 3):
            cost = found(result)[f"evaluate({batches})"]["cost"]
            assert (cost["flops"], cost["host_syncs"]) == (batches * BATCH_FLOPS, 1)
        assert result["steady"]["counts"]["host_syncs"] == [0] * 8

    def test_an_epoch_lasts_for_the_loaders_length_in_steps(self, measured):
        assert periods(measured.measured()["epochs"]) == {"evaluate(5)": 1500}

    def test_a_condition_on_the_epoch_has_a_period_of_so_many_epochs(self, measured):
        result = measured.measured()["every_few_epochs"]
        assert periods(result) == {"evaluate(1)": 700, "evaluate(2)": 3500, "evaluate(3)": 14_000}
        assert found(result)["evaluate(1)"]["cost"]["flops"] == BATCH_FLOPS

    def test_what_comes_evenly_or_once_is_a_phase_and_what_comes_by_chance_is_not(self, measured):
        result = measured.measured()["countdown"]
        assert periods(result) == {"left = 40": 40, "evaluate(3)": 100_000}
        missed = {at["source"] for at in result["phases"]["unreached"]}
        assert missed - {"evaluate(2)"} == {"torch_xla.sync()", "print(x)"}

    def test_the_steady_steps_are_narrowed_to_those_without_a_phase(self, measured):
        result = measured.measured()["in_the_steady_steps"]
        assert periods(result) == {"evaluate(1)": 25}
        assert result["steady"]["counts"]["host_syncs"] == [0] * 6

    @pytest.mark.parametrize(
        ("name", "reason"),
        [
            ("raises", "it raised FileNotFoundError"),
            ("endless", "it takes more than phase_budget"),
        ],
    )
    def test_a_phase_that_cannot_end_is_counted_in_part(self, measured, name, reason):
        result = measured.measured()[name]
        (phase,) = found(result).values()
        assert phase["partial"].startswith(reason) and phase["cost"]["flops"] >= BATCH_FLOPS
        assert result["phases"].get("untried", 0) == (200 if name == "raises" else 0)

    def test_a_phase_may_start_a_program(self, measured):
        (phase,) = found(measured.measured()["starts_a_program"]).values()
        assert not phase["partial"] and phase["period"] == 100

    def test_a_period_may_be_longer_than_the_whole_run(self, measured):
        assert periods(measured.measured()["short"]) == {"evaluate(1)": 1000}

    def test_a_functions_phase_is_found_and_changes_no_file(self, measured):
        assert periods(measured.measured()["function"]) == {'torch.save(y @ y, "model.pt")': 400}
        assert (measured.root / "model.pt").read_text() == "the user's own"

    def test_on_xla(self, measured):
        result = measured.measured()["lazy"]
        assert periods(result) == {"print(loss.item())": 10, "evaluate(40)": 500}
        assert found(result)["evaluate(40)"]["cost"]["flops"] == 40 * BATCH_FLOPS
        assert found(result)["print(loss.item())"]["cost"]["host_syncs"] == 1

    def test_the_profile_lists_them_with_their_sum(self, measured):
        out = measured.torchgate("profile", "snapshot.json").out
        assert "every 300 steps, at conditions.py:" in out
        assert "an average step: FLOPs" in out
        assert "branches of the loop, in 256 steps" in out


def test_each_kind_of_change_is_named_and_can_be_accepted(project):
    write(project, "train", LOOP)
    project.torchgate("update", expect=0)
    project.commit()
    assert project.check("--against", "HEAD", expect=0).findings() == []

    project.edit("train.py", "print(loss.item())", "print(loss.item(), x.norm().item())")
    (note,) = project.check(expect=0).findings()
    assert note["message"] == "a phase every 10 steps, at train.py:29, has more host syncs, 1 → 2"

    project.edit("train.py", "evaluate(40)", "evaluate(640)")
    done = project.check("--against", "HEAD", "--blame", expect=1)
    (larger,) = done.findings(None, "regression")
    assert larger["message"].startswith("a phase every 500 steps, at train.py:31, has more FLOPs")
    assert [hunk["line"] for hunk in larger["proof"]] == [31]
    assert done.report["edited_lines_run"] == done.report["edited_lines"] == 2

    project.edit("train.py", "evaluate(640)", "evaluate(40)")
    project.edit("train.py", "% 500", "% 50")
    (shorter,) = project.check(expect=1).findings(None, "regression")
    assert (shorter["rule"], shorter["baseline"], shorter["current"]) == ("period", 500, 50)
    assert sources(shorter)[0] == "if step % 50 == 0:"

    assert "every 500 steps" in project.torchgate("update", expect=0).out
    project.check("--against", "HEAD", expect=0)


def test_a_trainers_larger_evaluation_fails(project):
    text = (ROOT / "tests/data/scripts/trainer.py").read_text()
    for old, new in {"logging_steps=2": "logging_steps=10", "_steps=3": "_steps=60"}.items():
        text = text.replace(old, new)
    project.write("train.py", text)
    project.write("workloads/w.py", "import torchgate\ntorchgate.script('train.py', timing=False)")
    project.torchgate("update", expect=0)
    stored = project.baseline("cpu", "train")["phases"]["found"]
    assert [each["period"] for each in stored] == [10, 60, 60]
    project.edit("train.py", "rows[:4]", "rows[:64]")
    (finding,) = project.check(expect=1).findings(None, "regression")
    assert finding["message"].startswith("a phase every 60 steps, at transformers/trainer.py:")
    assert any("self._evaluate(" in each for each in sources(finding))


def test_lightnings_validation_has_its_period(project):
    text = (ROOT / "tests/data/scripts/lit.py").read_text()
    text = text.replace("log_every_n_steps=2", "check_val_every_n_epoch=2")
    text = text.replace(
        "Model(), loader,", "Model(), torch.utils.data.DataLoader(torch.randn(2000, 16)),"
    )
    project.write("train.py", text)
    done = project.torchgate("profile", "--no-timing", "--format", "json", "train.py")
    (breakdown,) = json.loads(done.out)["workloads"]
    validating = [each for each in breakdown["phases"] if "flops" in each["cost"]]
    assert [(each["period"], each["cost"]["flops"]) for each in validating] == [
        (2000, 2 * 48 * 16 * 4)
    ]


@pytest.mark.parametrize(("device", "chip"), [("cuda", "l4"), ("xla", "v5e-1")])
def test_on_a_virtual_chip_a_phase_is_weighed_in_seconds(project, device, chip):
    write(project, "train", LOOP, device, virtual=chip)
    offline = {"offline": True, "env": {"TPU_SKIP_MDS_QUERY": "1"}}
    project.torchgate("update", expect=0, **offline)
    project.edit("train.py", "% 500", "% 20")
    (finding,) = project.check(expect=1, **offline).findings(None, "regression")
    assert finding["rule"] == "period" and finding["seconds"] > 0
    assert finding["message"].endswith("of a step")


def test_an_evaluation_that_outgrows_the_chip_does_not_fit(project):
    loop = LOOP.replace("evaluate(40)", "torch.ones(2**33, device=device).sum().item()")
    write(project, "train", loop.replace("% 500 == 0", "% 500 == 499"), "cuda", virtual="l4")
    (finding,) = (
        each for each in project.check(expect=1).findings() if each["rule"] == "does-not-fit"
    )
    assert "32.0 GiB every 500 steps, at train.py:31" in finding["message"]


LARGE = "torch.zeros(2**28, device=device)"


@pytest.mark.parametrize(
    ("device", "chip", "saving"),
    [
        ("cuda", "l4", "[torch.empty(2**28, device=device).cpu() is None for _ in range(1000)]"),
        ("xla", "v5e-1", f"torch_xla.core.xla_model.save([{LARGE} for _ in range(5)], 'saved')"),
        ("xla", "v5e-1", "[y.cpu() is None for y in [x.repeat(2**12, 1)] * 200]"),
    ],
)
def test_a_checkpoint_too_large_for_the_runner_is_counted_in_part(project, device, chip, saving):
    loop = LOOP.replace("evaluate(40)", saving).replace("% 500 == 0", "% 500 == 499")
    write(project, "train", loop, device, virtual=chip)
    done = project.torchgate("update", expect=0, offline=True)
    assert "since it reads more than 4.00 GiB" in done.out
