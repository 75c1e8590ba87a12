"""What torch.utils.benchmark prints for known times."""

import json

import pytest
from torch.utils.benchmark import Compare, Measurement, TaskSpec


def measured(microseconds, samples=5, stmt="f(x)", setup="pass", **spec):
    times = [microseconds * 1e-4 * (1 + (n - samples // 2) / 100) for n in range(samples)]
    return Measurement(100, times, TaskSpec(stmt, setup, **spec))


def run(project, text):
    project.write("log.txt", text.encode())
    return project.cli("import", "log.txt", "--name", "ops", "--target", "cpu")


def medians(project, text):
    done = run(project, text)
    assert done.code == 0, done.err
    results = json.loads((project.root / "snapshot.json").read_text())["workloads"]
    return {each["name"]: round(each["timing"]["median"] * 1e6, 3) for each in results}


@pytest.fixture(params=["", "2026-01-05T10:00:{n:02}.1Z "], ids=["bare", "prefixed"])
def logged(request):
    return lambda text: "".join(
        f"{request.param.format(n=n)}{line}\r\n" for n, line in enumerate(text.splitlines())
    )


def test_measurements(project, logged):
    printed = [
        measured(0.5, label="add", sub_label="small", description="eager"),
        measured(2500, samples=1, stmt="a = 1\nb = 2"),
        measured(3, samples=3, num_threads=4),
        measured(4, setup="n = 1"),
        measured(5, setup="import torch\nn = 2"),
        measured(6, setup="n = 1"),
    ]
    for text in ("\n".join(map(repr, printed)), repr(printed)):
        assert medians(project, logged(text)) == {
            "ops[add: small, eager]": 0.5,
            "ops[a = 1, b = 2]": 2500,
            "ops[f(x), 4 threads]": 3,
            "ops[f(x), setup: n = 1]": 4,
            "ops[f(x), setup: import torch n = 2]": 5,
            "ops[f(x), setup: n = 1 #2]": 6,
        }


def test_tables(project, logged):
    table = Compare(
        [
            measured(10, label="mm", sub_label="[1, 2]", description="eager", env="a"),
            measured(20, label="mm", sub_label="[1, 2]", description="fused", env="a"),
            measured(30, label="mm", sub_label="[1, 2]", description="fused", env="b"),
            measured(40, label="mm", sub_label="x | y", description="eager", env="b"),
            measured(50, 41, label="mm", sub_label="z", description="eager", env="b", num_threads=2),
            measured(7000, label="sum", description="eager"),
        ]
    )  # fmt: skip
    table.colorize()
    table.highlight_warnings()
    assert medians(project, logged(str(table))) == {
        "ops[mm: [1, 2], eager, (a)]": 10,
        "ops[mm: [1, 2], fused, (a)]": 20,
        "ops[mm: [1, 2], fused, (b)]": 30,
        "ops[mm: x | y, eager, (b)]": 40,
        "ops[mm: z, eager, (b), 2 threads]": 50,
        "ops[sum: f(x), eager]": 7000,
    }


@pytest.mark.parametrize("samples", [1, 9])
def test_a_slower_measurement_fails(project, samples):
    assert medians(project, repr(measured(10, samples))) == {"ops": 10}
    assert project.cli("update", "snapshot.json").code == 0
    for microseconds, code in ((11, 0), (15, 1)):
        medians(project, repr(measured(microseconds, samples)))
        assert project.cli("check", "snapshot.json").code == code


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (repr(measured(1)).rpartition("\n")[0], "log.txt:1: this measurement is cut off"),
        (repr(measured(1)).partition("\n")[2], "log.txt:4: this measurement lacks its first line"),
        (repr(measured(1)).replace("Median", "Mode"), "log.txt:5: this measurement has no time"),
        (str(Compare([measured(2, description="a")]))[:-20], "log.txt:1: this table is cut off"),
        (str(Compare([measured(2, description="a")])).replace("2.0", "nan"), "'nan' is not a time"),
    ],
    ids=range(5),
)
def test_broken_output_is_refused(project, text, message):
    done = run(project, text)
    assert done.code == 2 and message in done.err
