"""`import` works out what a log of real torch_xla is, or names the option that settles it."""

import json
import lzma
import re

import pytest
from harness import ROOT

DATA = ROOT / "tests/data/logs"
JOBS = json.loads(lzma.decompress((DATA / "jobs.json.xz").read_bytes()))
FORMS = ("full", "short")
# Fallbacks in each of the six steady steps. Each comes with two host syncs.
FALLBACKS = {
    "good": [0] * 6,
    "bad": [1] * 6,
    "spike": [0, 0, 1, 0, 0, 0],
    "late": [0, 0, 1, 1, 1, 1],
    "alt": [0, 1] * 3,
    "nosync": [1] * 6,
}


def run(project, text, *options):
    project.write("log.txt", text.encode())
    return project.cli("import", "log.txt", "--name", "job", "--target", "xla-tpu", *options)


def steady(project, text, *options):
    done = run(project, text, *options)
    assert done.code == 0, done.err
    ranks = json.loads((project.root / "snapshot.json").read_text())["workloads"]
    return [each["steady"] for each in ranks]


def fallbacks(project, text, *options):
    found = []
    for window in steady(project, text, *options):
        series = window["fallback_ops"].get("aten::bincount", [0] * window["steps"])
        assert window["counts"]["host_syncs"] == [2 * n for n in series]
        assert all(window["counts"]["executions"])
        found.append(series)
    return found


def refusal(project, text, *options):
    done = run(project, text, *options)
    assert done.code == 2 and re.search(r"log\.txt:\d+: ", done.err), done.err
    assert not (project.root / "snapshot.json").exists()
    return done.err


def verdict(project, before, after, *options):
    steady(project, before, *options)
    assert project.cli("update", "snapshot.json").code == 0
    assert project.cli("check", "snapshot.json").code == 0
    steady(project, after, *options)
    return project.cli("check", "snapshot.json").code


def sample(name):
    return (DATA / f"{name}.log").read_text()


def reports(key):
    return [f"{each}\n\n" for each in JOBS[key].split("\n\n")[:-1]]


def in_turn(*keys):
    """Who prints first changes from step to step."""
    steps = zip(*map(reports, keys), strict=True)
    return "".join("".join(step if n % 3 else step[::-1]) for n, step in enumerate(steps))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("cleared", ["never", "all", "counters", "metrics", "once"])
@pytest.mark.parametrize("job", ["good", "bad", "spike", "late"])
def test_clearing_is_worked_out(project, job, cleared, form):
    text = JOBS[f"{job} {cleared} {form}"]
    assert fallbacks(project, text) == [FALLBACKS[job]]
    assert fallbacks(project, text.replace("\n\n", "\n")) == [FALLBACKS[job]]


@pytest.mark.parametrize(
    "key", ["alt all full", "alt counters short", "alt metrics full", "nosync counters short"]
)
def test_clearing_that_is_unclear_is_asked_for(project, key):
    job, cleared, _ = key.split()
    assert "--cleared" in refusal(project, JOBS[key])
    assert fallbacks(project, JOBS[key], "--cleared", cleared) == [FALLBACKS[job]]


@pytest.mark.parametrize("form", FORMS)
def test_running_totals_need_no_option(project, form):
    for job in ("alt", "nosync"):
        assert fallbacks(project, JOBS[f"{job} never {form}"]) == [FALLBACKS[job]]
    assert steady(project, JOBS[f"recompile never {form}"])[0]["counts"]["compiles"] == [1] * 6
    (compiled,) = steady(project, JOBS[f"dynonly never {form}"])
    assert sum(compiled["counts"]["executions"]) >= 5 and "MarkStep" not in compiled["counters"]


def test_a_cleared_job_that_always_recompiles(project):
    assert steady(project, JOBS["recompile all full"])[0]["counts"]["compiles"] == [1] * 6
    (short,) = steady(project, JOBS["recompile all short"], "--cleared", "all")
    assert short["counts"]["compiles"] == [1] * 6


def test_a_regression_in_a_cleared_log_fails(project):
    assert verdict(project, sample("cleared_good"), sample("cleared_bad")) == 1


@pytest.mark.parametrize("between", [r"\g<0>", "\n"])
def test_a_name_that_opens_a_report_stays_in_it(project, between):
    text = re.sub(r"\n+step \d\n", between, sample("short_cleared_recompile"))
    assert steady(project, text)[0]["counts"]["compiles"] == [1, 0, 0, 0]


def test_a_metrics_file_needs_its_steps(project):
    one, two = sample("metrics_file_one_sync"), sample("metrics_file_two_syncs")
    assert "--steps" in refusal(project, two)
    assert verdict(project, one, two, "--steps", 6) == 1


def test_nothing_is_imported_as_zeros(project):
    first, second = reports("bad never full")[:2]
    assert "--cleared" in refusal(project, first * 4)
    assert "nothing moves" in refusal(project, first + second * 2)
    assert fallbacks(project, first * 4, "--cleared", "all") == [[1, 1]]


PREFIXES = [
    "2021-01-01 10:00:{second:02} 10.0.0.{host} [{rank}] ",
    "\x1b[36m(RayTrainWorker pid=1{rank})\x1b[0m ",
    "(RayTrainWorker pid=12, ip=10.0.0.{host}) ",
    "[rank{rank}]: ",
    "trainer_{host}  | ",
    "Jan  5 10:00:{second:02} vm python[70{rank}]: ",
    "I0105 10:00:{second:02}.123456 1407{rank} train.py:9] ",
    "[pod/train-{rank}-x7k/main] ",
]


@pytest.mark.parametrize("prefix", PREFIXES)
@pytest.mark.parametrize("cleared", ["never", "all"])
@pytest.mark.parametrize("by_line", [True, False])
def test_prefixes_keep_workers_apart(project, prefix, cleared, by_line):
    lines = []
    for rank, job in enumerate(("bad", "good", "good")):
        for step, report in enumerate(reports(f"{job} {cleared} short")):
            for n, line in enumerate(report.splitlines()):
                start = prefix.format(rank=rank, host=rank + 2, second=step)
                lines.append(((step, n if by_line else 0, rank, n), f"{start}{line}\r\n"))
    text = "".join(line for _, line in sorted(lines))
    assert fallbacks(project, text) == [[1] * 6, [0] * 6, [0] * 6]


def test_a_step_in_the_prefix_is_no_worker(project):
    numbered = enumerate(reports("bad all short"))
    text = "".join(f"step {n}: {line}\n" for n, each in numbered for line in each.splitlines())
    assert fallbacks(project, text) == [[1] * 6]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "jobs", [("good", "twin"), ("good", "bad"), ("bad", "bad"), ("good", "twin", "late", "bad")]
)
def test_workers_without_prefixes_are_told_apart(project, jobs, form):
    text = in_turn(*(f"{job} never {form}" for job in jobs))
    assert fallbacks(project, text) == [FALLBACKS.get(job, [0] * 6) for job in jobs]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("cleared", ["never", "once"])
@pytest.mark.parametrize("jobs", [("bad", "good"), ("good", "bad"), ("bad", "bad", "bad")])
def test_each_workers_last_report_is_not_a_step(project, jobs, cleared, form):
    text = "".join(reports(f"{job} {cleared} {form}")[-1] for job in jobs)
    assert "--workers" in refusal(project, text)
    total = 8 if cleared == "never" else 6
    expected = sorted([total * (job == "bad")] for job in jobs)
    assert fallbacks(project, text, "--workers", len(jobs)) == expected


def test_joined_logs_and_cleared_workers_are_counted(project):
    joined = JOBS["bad never full"] + JOBS["good never full"]
    steps = zip(reports("good all full"), reports("bad all full"), strict=True)
    cleared = "".join(map("".join, steps))
    for text in (joined, cleared):
        assert "--workers" in refusal(project, text)
    for text in (joined, cleared):
        assert fallbacks(project, text, "--workers", 2) == [[0] * 6, [1] * 6]
    assert "16 reports, which 3 workers" in run(project, joined, "--workers", 3).err


def test_lines_that_ray_merged(project):
    text = "(Worker pid=1) Counter: MarkStep [repeated 3x across cluster]\n"
    assert "RAY_DEDUP_LOGS=0" in refusal(project, text)


@pytest.mark.parametrize("key", ["bad never full", "bad never short", "bad all short"])
def test_a_last_report_that_is_cut_off_anywhere(project, key):
    *whole, last = reports(key)
    lines = last.strip().splitlines(keepends=True)
    for count in range(1, len(lines)):
        assert "cut off" in refusal(project, "".join(whole + lines[:count]))


def test_lost_digits_and_lost_lines(project):
    each = reports("bad never full")
    counted = "".join(f"Counter: MarkStep\n Value: {n}\nCounter: aten::a\n Value: {n}0\n" for n in (1, 2, 3))  # fmt: skip
    assert "cut off at aten::a" in refusal(project, counted[:-2])
    each[4] = re.sub(r"Counter: aten::bincount\n.*\n", "", each[4])
    assert "lacks aten::bincount" in refusal(project, "".join(each))


def test_a_full_report_after_short_ones(project):
    text = "".join(reports("bad never short")[:7] + reports("bad never full")[7:])
    assert fallbacks(project, text) == [[1] * 6]


def test_a_fallback_that_was_asked_for_by_name(project):
    text = re.sub(r"(Counter: MarkStep\n.*\n.*\n.*\n)(.*\n.*\n)", r"\2\1\2", JOBS["bad all short"])
    assert text.count("aten::bincount") == 16 and fallbacks(project, text) == [[1] * 6]


def cloud(text, pod="a"):
    return [
        {
            "textPayload": line,
            "resource": {"labels": {"pod_name": pod}},
            "timestamp": f"2026-01-05T10:00:01.{n:06}Z",
        }
        for n, line in enumerate(text.splitlines())
    ]


def json_lines(records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


@pytest.mark.parametrize(
    "dress",
    [
        lambda text: json_lines({"log": f"{line}\n", "stream": "stdout"} for line in text.splitlines()),
        lambda text: json_lines(cloud(text)),
        lambda text: json_lines(cloud(text)[::-1]),
        lambda text: json.dumps(cloud(text)[::-1], indent=2),
        lambda text: json_lines({"jsonPayload": {"message": each}} for each in text.split("\n\n")),
        lambda text: '[{"lr": 0.1}]\n' + text,
        lambda text: text.replace("\n\n", "\nEval Metric: ROUGE\n"),
        lambda text: text.replace("  Value", "Eval Metric: BertScore\n  Value"),
        lambda text: text.replace("\n\n", "\nMetric: F1Score\nValue: 0.9\nCounter: lr\nValue: 0.1\n"),
        lambda text: text.replace("Accumulator:", "Counter:"),
        lambda text: text.replace("\n\n", "\nMetric: XrtExecutorEvict\n  TotalSamples: 0\n  Accumulator: nanB\n  Mean: nanB\n"),
        lambda text: text.replace("Metric:", "\n 50%|##  | 1/2\rMetric:"),
    ],
)  # fmt: skip
@pytest.mark.parametrize("cleared", ["never", "all"])
def test_ordinary_logs_read_alike(project, dress, cleared):
    text = JOBS[f"late {cleared} full"]
    assert steady(project, dress(text)) == steady(project, text)


def test_json_records_name_their_worker_and_their_place(project):
    records = cloud(JOBS["bad never short"], "a") + cloud(JOBS["good never short"], "b")
    text = json_lines(sorted(records, key=lambda record: record["timestamp"]))
    assert f":{len(records)}: this JSON record is cut off" in refusal(project, text[:-9])
    assert fallbacks(project, text) == [[1] * 6, [0] * 6]
