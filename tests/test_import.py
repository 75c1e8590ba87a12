"""Old logs and pytest-benchmark's JSON, made here by the real tools."""

import json
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from torchgate.formats import metrics_log
from torchgate.formats.importing import lines
from torchgate.model.errors import InputError

PROGRAM = """
import json, pathlib, torch, torch_xla, torch_xla.debug.metrics as met
from torch_xla.debug.metrics_compare_utils import parse_metrics_report
x = torch.ones(32, 32).to("xla")
for n in range(6):
    x = x.tanh()
    x.sum().item() if n >= 4 else x.cpu()
    torch_xla.sync(wait=True)
report = met.metrics_report()
pathlib.Path("full.txt").write_text(report)
sums = {name: met.metric_data(name)[1] for name in ("CompileTime", "TransferFromDeviceTime")}
pathlib.Path("sums.json").write_text(json.dumps(sums))
pathlib.Path("short.txt").write_text(met.short_metrics_report())
pathlib.Path("parsed.json").write_text(json.dumps(parse_metrics_report(report)))
"""


@pytest.fixture(scope="module")
def logs(shared_project):
    shared_project.write("program.py", PROGRAM)
    shared_project.run(
        sys.executable, "program.py", env={"XLA_METRICS_FILE": "series.txt"}, expect=0
    )
    return {name.partition(".")[0]: data.decode() for name, data in shared_project.files().items()}


def imported(project, text, *options):
    project.write("log.txt", text.encode())
    done = project.cli("import", "log.txt", "--name", "job", "--target", "xla-tpu", *options)
    assert done.code == 0, done.err
    return json.loads((project.root / "snapshot.json").read_text())["workloads"]


def test_values_agree_with_torch_xlas_own_parser(project, logs):
    steady = imported(project, logs["full"])[0]["steady"]
    ours = {f"{name}__Value": value for name, (value,) in steady["counters"].items()}
    for name, metric in steady["metrics"].items():
        ours[f"{name}__TotalSamples"] = metric["samples"][0]
        suffix, scale = {"ns": ("_sec", 1e-9), "bytes": ("_mb", 1e-3 / 1024), "value": ("", 1)}[
            metric["unit"]
        ]
        ours[f"{name}__Accumulator{suffix}"] = metric["totals"][0] * scale
    theirs = {
        key: value for key, value in json.loads(logs["parsed"]).items() if "Percentile" not in key
    }
    assert ours.keys() == theirs.keys()
    # Its KB is 1,000 bytes, although the report's is 1,024, and it adds up a time's rounded parts.
    exact = [key for key in ours if not key.endswith("_sec")]
    assert [ours[key] for key in exact] == pytest.approx([theirs[key] for key in exact], rel=1e-3)
    assert steady["fallback_ops"] == {"aten::_local_scalar_dense": [2]}
    assert steady["metrics"]["OutboundData"]["totals"] == [32 * 32 * 4]


def test_a_short_report_gives_the_same_counts(project, logs):
    full, short = (imported(project, logs[kind])[0]["steady"] for kind in ("full", "short"))
    assert short["counts"] == full["counts"] and short["counts"]["host_syncs"] == [6]
    assert short["fallback_ops"] == full["fallback_ops"]


@pytest.mark.parametrize(
    "dress",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: f"epoch 1\nMetric: accuracy\nINFO:root:{text}done. Value: 3\n",
        lambda text: "".join(
            f"2026-01-05T10:00:01.1Z [rank3]: {line}\n" for line in text.splitlines()
        ),
        lambda text: "".join(
            f"\x1b[32mI0105 10:00:01.1 77 train.py:9]\x1b[0m {line}\n" for line in text.splitlines()
        ),
    ],
)
def test_a_report_inside_a_log_reads_alike(project, logs, dress):
    assert imported(project, dress(logs["full"])) == imported(project, logs["full"])


def test_interleaved_ranks_are_kept_apart(project, logs):
    other = logs["full"].replace("aten::_local_scalar_dense", "torchvision::nms")
    pairs = zip(logs["full"].splitlines(), other.splitlines(), strict=True)
    ranks = imported(project, "".join(f"[rank0]: {a}\n[rank1]: {b}\n" for a, b in pairs))
    assert [list(each["steady"]["fallback_ops"]) for each in ranks] == [
        ["aten::_local_scalar_dense"],
        ["torchvision::nms"],
    ]


def test_a_series_becomes_steps(project, logs):
    (job,) = imported(project, logs["series"], "--steps", 4)
    assert (job["warmup"]["steps"], job["steady"]["counts"]["host_syncs"]) == (2, [1, 1, 1, 1])
    assert job["steady"]["fallback_ops"] == {"aten::_local_scalar_dense": [0, 0, 1, 1]}


def test_counters_that_were_cleared_between_reports(project):
    text = "".join(f"Counter: aten::nonzero\n  Value: {n}\n" for n in (5, 7, 1))
    assert imported(project, text, "--warmup", 0)[0]["steady"]["fallback_ops"] == {
        "aten::nonzero": [5, 2, 1]
    }


def test_older_names_are_no_regression(project, logs):
    imported(
        project, logs["full"].replace("ToDevice", "ToServer").replace("FromDevice", "FromServer")
    )
    project.cli("update", "snapshot.json")
    assert project.baseline("xla-tpu", "job")["counters"]["host_syncs"] == 6
    imported(project, logs["full"])
    done = project.cli("check", "snapshot.json")
    assert done.code == 0 and "TransferToServerTime is now TransferToDeviceTime" in done.out


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("loss 0.3\n", "log.txt: holds no torch_xla metrics report"),
        ("Metric: CompileTime\n  TotalSamples: 2\n", "log.txt:1: CompileTime has no value"),
        ("Counter: xla::mm\n  Value: many\n", "log.txt:2: Value of xla::mm is not valid"),
        ('{"benchmarks": [{"name": "a"}]}', "is not pytest-benchmark's JSON"),
    ],
)
def test_a_file_without_a_whole_report_is_an_error(project, text, message):
    project.write("log.txt", text)
    done = project.cli("import", "log.txt", "--name", "job", "--target", "xla-tpu")
    assert done.code == 2 and message in done.err and not (project.root / "snapshot.json").exists()


@pytest.mark.parametrize(
    ("text", "nanoseconds"),
    [
        ("01h02m03s004ms005.500us", 3_723_004_005_500),
        ("07m60s991ms747.685us", 419_990_747_685),
        ("002ms940.766us", 1_940_766),
        ("02s1000ms999.999us", 1_999_999_999),
        ("02d13h00m00s000ms000.000us", (24 + 13) * 3600 * 10**9),
        ("059.649us", 59_649),
    ],
)
def test_durations(text, nanoseconds):
    assert metrics_log.accumulator(text) == nanoseconds


def test_real_durations_are_the_runtimes_own_sums(logs):
    sums = json.loads(logs["sums"])
    ((report,),) = metrics_log.find("log", lines.read("log", logs["full"]))
    assert {name: report.metrics[name][1] for name in sums} == sums


PIECES = ["Metric: ", "Counter: ", "TotalSamples: ", "Accumulator: ", "Value: ", "\n", "\n", "xla::mm", "CompileTime", "1", "9" * 30, ".", "ms", "us", "KB", "-", "²", "[rank1]: ", "[MetricsData; step=1]"]  # fmt: skip


@settings(max_examples=500)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_any_text_parses_or_is_refused_with_its_place(text):
    try:
        ranks = metrics_log.find("log", lines.read("log", text))
    except InputError as error:
        assert str(error).startswith("log:")
    else:
        assert all(dump.counters or dump.metrics for dumps in ranks for dump in dumps)


def test_pytest_benchmark(project):
    project.write(
        "test_b.py", "def test_a(benchmark): benchmark(int)\ndef test_b(benchmark): benchmark(str)"
    )
    project.run(
        sys.executable,
        "-m",
        "pytest",
        "--benchmark-json=b.json",
        "--benchmark-max-time=0.01",
        expect=0,
    )
    text = (project.root / "b.json").read_text()
    medians = {
        f"job[{each['name']}]": each["stats"]["median"] for each in json.loads(text)["benchmarks"]
    }
    assert {each["name"]: each["timing"]["median"] for each in imported(project, text)} == medians
    assert (
        project.cli("update", "snapshot.json").code
        == project.cli("check", "snapshot.json").code
        == 0
    )


def test_pytest_benchmarks_keys_in_any_order(project):
    stats = {"median": 2.0, "iqr": 1.0, "q1": 1.5, "q3": 2.5}
    document = {"version": "5.1", "datetime": "2026", "benchmarks": [{"stats": stats, "name": "a"}]}
    for indent in (None, 2):
        assert imported(project, json.dumps(document, indent=indent))[0]["timing"]["median"] == 2
