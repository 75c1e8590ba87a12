"""What was not measured has not passed, and no update drops it."""

from dataclasses import replace

import pytest
from builders import judge, policy, result, site, snapshot, told
from harness import sources

from torchgate.model.snapshot import Base, Window
from torchgate.report.outline import headline

SUITE = """
import asyncio, os, sys, threading
from concurrent.futures import ThreadPoolExecutor
from settings import BAD

x = torch.randn(32, 32)

def tracing():
    return torch._C._len_torch_dispatch_stack() > 0

@workload(timing=False)
def killed_when_traced():
    return lambda: os.kill(os.getpid(), 9) if BAD and tracing() else x @ x

@workload(timing=False, timeout=1)
def hangs_when_traced():
    return lambda: threading.Event().wait() if BAD and tracing() else x @ x

@workload(device="xla", timing=False)
def undumped(device):
    if BAD:
        os.environ["XLA_FLAGS"] = ""
    y = x.to(device)
    return lambda: y @ y

@workload(device="xla")
def never_on_the_device(device):
    return lambda: x @ x

@workload(device="xla", timing=False)
def left_the_device(device):
    y = x if BAD else x.to(device)
    return lambda: y @ y

@workload(device="cpu", timing=False)
@workload(device="xla", timing=False)
def pooled(device):
    y, pool = x.to(device), ThreadPoolExecutor(1)
    def work():
        for _ in range(40 if BAD else 1):
            z = y @ y
        return z
    return lambda: pool.submit(work).result()

@workload(device="xla", timing=False)
def loaded(device):
    from torch_xla.distributed.parallel_loader import MpDeviceLoader
    batches = iter(MpDeviceLoader([x] * 10, device))
    return lambda: next(batches).sum()

@workload(timing=False)
def branches():
    pool = ThreadPoolExecutor(1)
    return lambda: pool.submit(torch.cond, x.sum() > 0, torch.sin, torch.cos, (x,)).result()

@workload(timing=False)
def read_after_a_copy():
    def step():
        x.sum().cpu()
        return x.sum().item() if BAD else x.sum()
    return step

@workload(timing=False)
def copied_and_read():
    return lambda: x.sum().cpu().numpy() if BAD else x.sum().cpu()
"""
UNSTARTED = """
@workload(timing=False)
def generator():
    @torch.no_grad()
    def step():
        yield torch.ones(1)
    return step

@workload(timing=False)
def coroutine():
    async def step():
        return torch.ones(1)
    return lambda: step()

@workload(timing=False)
def rows():
    def step():
        y = torch.ones(2, 2)
        return (row for row in y)
    return step

@workload(timing=False)
def expression():
    return lambda: (torch.ones(n) for n in range(3))

@workload(timing=False)
def parameters():
    model = torch.nn.Linear(2, 2)
    return lambda: (model(torch.ones(2)), model.parameters())[1]
"""


@pytest.fixture(scope="module")
def runs(shared_project):
    shared_project.workloads(SUITE)
    shared_project.write("settings.py", "BAD = 0")
    updated = shared_project.torchgate("update", expect=0)
    shared_project.write("settings.py", "BAD = 1")
    shared_project.torchgate("run", expect=0)
    return updated, shared_project.check("snapshot.json", expect=3)


@pytest.mark.parametrize(
    ("name", "figure", "reason"),
    [
        ("killed_when_traced", "flops", "killed by SIGKILL"),
        ("hangs_when_traced", "host_syncs", "timed out"),
        ("undumped", "compiled_memory", "dump does not match"),
    ],
)
def test_a_lost_figure_is_an_error_with_its_cause(runs, name, figure, reason):
    (finding,) = runs[1].findings(name)
    assert finding["status"] == "error" and figure in finding["message"]
    assert reason in finding["message"]


def test_update_keeps_lost_figures_and_says_so(shared_project, runs):
    before = shared_project.baseline("xla-cpu", "undumped")
    done = shared_project.cli("update", "snapshot.json", "-k", "undumped")
    assert done.code == 3 and "compiled_memory" in done.out
    assert shared_project.baseline("xla-cpu", "undumped") == before


def test_an_idle_step_is_named_and_one_that_went_idle_fails(runs):
    updated, checked = runs
    assert "never_on_the_device (xla-cpu): the step runs no op on xla" in updated.out
    assert updated.out.count("runs no op") == 1
    idle = {f["workload"]: f["status"] for f in checked.findings() if f["rule"] == "idle"}
    assert idle == {"never_on_the_device": "note", "left_the_device": "regression"}


def test_another_threads_ops_count_at_their_own_line(runs):
    found = {each["target"]: each for each in runs[1].findings("pooled", "regression")}
    assert {target: each["rule"] for target, each in found.items()} == {
        "cpu": "flops",
        "xla-cpu": "op-count",
    }
    assert all(sources(each)[0] == "z = y @ y" for each in found.values())


def test_loaders_threads_and_higher_order_ops_can_be_traced(shared_project, runs):
    measured = shared_project.measured()
    assert measured["loaded"]["unavailable"] == measured["branches"]["unavailable"] == {}


def test_only_the_copy_itself_is_read_for_free(runs):
    (finding,) = runs[1].findings("read_after_a_copy")
    assert (finding["baseline"], finding["current"]) == (8, 16)
    assert runs[1].findings("copied_and_read") == []


def test_a_step_that_cannot_have_run_is_an_error(project):
    project.workloads(UNSTARTED)
    done = project.torchgate("update", expect=3)
    assert "returns a generator" in done.out and "returns a coroutine" in done.out
    assert sorted(project.files("baselines")) == [
        f"baselines/cpu/{n}.yaml" for n in ("parameters", "rows")
    ]


COST = {"flops": 100, "flops.f32": 100}


def untraced(**fields):
    lacking = dict.fromkeys(("flops", "host_syncs"), "trace")
    steady = Window(fields.pop("steps", 8), counts={"dynamo_recompiles": (0,)})
    return replace(
        result(unavailable={"trace": "why"}, unmeasured=lacking, **fields), steady=steady
    )


def traced():
    return replace(result(cost=COST), steady=Window(8, counts={"host_syncs": (1,) * 8}))


@pytest.mark.parametrize(
    ("text", "fields", "status"),
    [
        ("", {}, "error"),
        ("", {"skipped": ("trace",)}, "note"),
        ("severities: {probe: note}", {}, "note"),
        ("severities: {flops: ignore}", {}, "error"),
        ("severities: {flops: ignore, host-sync: note}", {}, "note"),
    ],
)
def test_only_a_flag_or_the_policy_makes_a_loss_a_note(text, fields, status):
    assert told(judge(traced(), untraced(**fields), policy(text))) == [(status, "probe")]


def test_an_untraced_update_with_other_steps_scales_what_it_keeps(project):
    project.cli("update", project.snapshot(snapshot(traced())))
    done = project.cli("update", project.snapshot(snapshot(untraced(steps=4, skipped=("trace",)))))
    stored = project.baseline("xla-cpu", "step")
    assert done.code == 0 and "trace probe is unavailable" in done.out
    assert (stored["steps"], stored["counters"]["host_syncs"], stored["cost"]) == (4, 4, COST)


def test_an_update_without_counters_keeps_them_and_the_fallbacks(project):
    old = result(counters={"xla::mm": 1}, fallbacks={"aten::median": 1})
    project.cli("update", project.snapshot(snapshot(old)))
    before = project.files("baselines")
    lacking = dict.fromkeys((*old.steady.counts, "fallback_ops", "op_counters"), "xla_counters")
    new = replace(old, steady=Window(8), unavailable={"xla_counters": "gone"}, unmeasured=lacking)
    assert told(judge(old, new, policy("expect: [{changed: 'xla::mm'}]"))) == [("error", "probe")]
    assert project.cli("update", project.snapshot(snapshot(new))).code == 3
    assert project.files("baselines") == before


def by_method(revision, flops, **fields):
    return result(cost={"flops": flops, "flops.f32": flops}, methods={"flops": revision}, **fields)


@pytest.mark.parametrize(
    ("stored", "flops", "expected"),
    [
        (1, 101, []),
        (1, 200, [("inconclusive", "method")]),
        (1, 50, [("inconclusive", "method")]),
        (2, 200, [("regression", "flops")]),
        (3, 100, [("error", "probe")]),
    ],
)
def test_an_older_methods_figure_passes_within_tolerance_or_is_inconclusive(
    stored, flops, expected
):
    report = judge(by_method(stored, 100), by_method(2, flops))
    assert told(report) == expected
    assert all("torchgate update" in f.advice for f in report.findings if f.rule == "method")


@pytest.mark.parametrize(
    ("base", "expected"),
    [(200, []), (150, [("regression", "flops")]), (300, [("improvement", "flops")])],
)
def test_an_older_methods_figure_is_judged_against_the_base(base, expected):
    head = by_method(2, 200, base=Base("main", by_method(2, base), commit="c" * 40))
    assert told(judge(by_method(1, 100), head)) == expected


def test_a_base_that_has_some_of_the_change_cannot_judge_an_older_methods_figure():
    base = Base("main", by_method(2, 200), commit="c" * 40, borrowed="opened model.py")
    found = told(judge(by_method(1, 100), by_method(2, 200, base=base)))
    assert ("inconclusive", "method") in found


def test_a_failed_probe_is_never_a_plain_pass():
    failed = result(unavailable={"dump": "no match"}, unmeasured={"collectives": "dump"})
    assert told(judge(result(), failed)) == [("error", "probe")]
    allowed = judge(result(), failed, policy("severities: {probe: note}"))
    assert headline(allowed).endswith("no regressions in 1 workload, 1 not fully measured")


def test_a_probe_that_failed_midway_gives_no_baseline_and_no_ranking(project):
    lost = {"unavailable": {"flops": "TypeError"}, "unmeasured": {"flops": "flops"}}
    failed = project.snapshot(snapshot(result(sites=(site(3, "x @ x", flops=100),), **lost)))
    done = project.cli("update", failed)
    assert (done.code, project.files("baselines")) == (3, {})
    done = project.cli("profile", failed)
    assert done.code == 3 and "flops probe" in done.out and "FLOPs" not in done.out
