"""How the virtual TPU's figures are declared, judged, shown and cached."""

import os
from dataclasses import replace

import click
import pytest
from builders import judge, result, snapshot, told

from torchgate.measure import cache
from torchgate.model.workload import Workload
from torchgate.report import html, markdown, text

GIB = 2**30
TARGET = "xla-virtual.v6e-16"


def step(memory=20, seconds=1.0, name="step", **more):
    cost = {"device_memory": memory * GIB, "device_capacity": 32 * GIB, "device_time": seconds}
    return result(name, TARGET, cost=cost | more)


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (step(), step(20.9, 1.09), []),
        (step(), step(22), [("regression", "memory")]),
        (step(), step(seconds=1.2), [("regression", "device-time")]),
        (step(31.9), step(32.1), [("regression", "does-not-fit")]),
        (step(33), step(33), [("note", "does-not-fit")]),
        (step(33), step(40), [("regression", "memory"), ("note", "does-not-fit")]),
        (step(33), step(20), [("improvement", "does-not-fit")]),
        (step(), step(startup_memory=40 * GIB), [("note", "does-not-fit")]),
        (step(collective_bytes=1e9), step(collective_bytes=2e9), [("regression", "collectives")]),
        (step(collectives=9), step(seconds=2, collectives=1), [("regression", "device-time")]),
    ],
)
def test_verdicts(before, after, expected):
    assert told(judge(before, after)) == expected


def test_not_fitting_is_said_against_the_capacity():
    (finding,) = judge(step(27.9), step(33.4)).findings
    assert finding.message == "no longer fits the chip, 27.9 GiB → 33.4 GiB of 32.0 GiB"


def test_collectives_are_told_by_kind():
    old = step(collectives=1, **{"collectives.all-gather": 1})
    new = step(collectives=3, **{"collectives.all-gather": 1, "collectives.all-reduce": 2})
    assert judge(old, new).findings[0].details == ("By kind: all-reduce 0 → 2.",)


def test_every_format_shows_memory_and_the_estimate_on_a_pass():
    report = judge(step(), step(20.5, 1.05, unestimated=0.25))
    assert report.verdict == "pass"
    for page in (
        click.unstyle(text.render(report)),
        markdown.render(report),
        html.render(report, [], {}),
    ):
        for part in ("20.5 GiB of 32.0 GiB (64%)", "+2.5%", "1.05 s (25% guessed)", "+5.0%"):
            assert part in page
        assert "estimated step" in page.lower()


def test_a_baseline_from_compile_for_is_no_orphan_while_its_workload_exists(project):
    project.cli("update", project.snapshot(snapshot(step(), step(name="b"), step(name="gone"))))
    done = project.cli("update", project.snapshot(snapshot(step(), result("b"))), "--prune")
    assert [line for line in done.out.splitlines() if "removed" in line] == [
        f"removed baselines/{TARGET}/gone.yaml"
    ]


def test_an_unknown_type_lists_the_nearest(project):
    done = project.cli("check", "--compile-for", "v6e-12")
    assert done.code == 2 and "The nearest are v6e-16, v6e-8" in done.err
    declared = Workload("a", "a.py", 1, "xla")
    assert declared.on_virtual_tpu("v5litepod-8").compile_for == "v5e-8"
    with pytest.raises(ValueError, match='needs device="xla" or device="tpu"'):
        replace(declared, device="cuda").on_virtual_tpu("v6e-8")


def test_the_cache_drops_what_was_used_longest_ago(project):
    for age, digit in enumerate("abc"):
        os.utime(project.write(f"programs/{digit * 64}", "1234"), (0, 1000 - age))
    project.write("programs/mine.txt", "not an entry")
    before = cache.contents(project.root)
    cache.trim(project.root, limit=9)
    assert sorted(name[9] for name in project.files()) == ["a", "b", "m"]
    assert before != cache.contents(project.root) != cache.contents(project.root / "empty") == ""
