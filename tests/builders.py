"""Results as a worker would report them, for tests of the judge and the formats."""

from dataclasses import replace

from torchgate.formats import policy as policy_format
from torchgate.judge import check, merge
from torchgate.model.policy import Policy
from torchgate.model.report import Finding, Report, verdict_of
from torchgate.model.samples import timing_of
from torchgate.model.snapshot import (
    Environment,
    Location,
    Result,
    Selection,
    Site,
    Snapshot,
    Window,
)
from torchgate.model.summary import build_of, stored_timing, summarise
from torchgate.model.timings import Round

ENVIRONMENT = Environment("Test CPU", "3.11.7", "2.9.0+cpu", "CPU", 1, {"torch": "2.9.0"})
COUNTS = {"compiles": 0, "executions": 1, "host_syncs": 0, "transfers_to_device": 0}


def result(name="step", target="xla-cpu", counts=(), fallbacks=(), counters=(), steps=8, **fields):
    """Counts are given for one step, or as a list for all of them."""

    def series(table):
        return {
            k: tuple(v) if isinstance(v, list) else (v,) * steps for k, v in dict(table).items()
        }

    steady = Window(steps, 1, series(COUNTS | dict(counts)), series(fallbacks), series(counters))
    fields = {"at": Location("workloads/w.py", 1), "environment": ENVIRONMENT} | fields
    return Result(name, target, steady=steady, **fields)


def site(line, source, file="model.py", function="step", shape="", touched=False, **figures):
    at = Location(file, line, function, source, touched=touched)
    return Site(at, "aten::op", shape, 0, figures)


def timed(seconds, reference=1e-4, rounds=3):
    samples = tuple(seconds * (1 + n / 1000) for n in range(21))
    return timing_of([Round(samples, (reference,) * 21)] * rounds)


def snapshot(*results, commit="", **selection):
    selection = {"declared": tuple(each.key for each in results)} | selection
    return Snapshot(1, results, commit, selection=Selection(**selection))


def baseline_of(old):
    timing = (stored_timing(old.timing, build_of(old)),) if old.timing else ()
    return replace(summarise(old), timing=timing)


def judge(old, new, rules=None):
    baseline = baseline_of(old) if isinstance(old, Result) else old
    return check.check(merge.merge([snapshot(new)]), {baseline.key: baseline}, rules or Policy())


def policy(text):
    return policy_format.decode("torchgate.yml", text.encode())


def told(report):
    return [(each.status, each.rule) for each in report.findings]


def regression(name="decode", **fields):
    defaults = {
        "message": "more host syncs, 0 → 8 in 8 steps",
        "advice": "Keep the value as a tensor.",
        "locations": (Location("model/cache.py", 26, "step", "loss.item()"),),
        "accept": f"torchgate update -k {name}",
    }
    return Finding(name, "xla-cpu", "host-sync", "regression", **defaults | fields)


def report_of(*findings, commit="c" * 40):
    return Report(1, verdict_of(findings), findings, commit=commit)
