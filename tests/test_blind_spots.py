"""Work and syncs that are easy to count as nothing, in several spellings each."""

from collections import Counter

import pytest
from harness import CURRENT_TORCH, XLA_PYTHON, sources
from small_workloads import measured, workloads

from torchgate.worker.probes.common.trends import Trend

FLEX = """
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
q = torch.randn(1, 2, 256, 16)
causal = create_block_mask(lambda b, h, i, j: i >= j, None, None, 256, 256, device="cpu")
"""
FLOPS = {
    "int_mm": (
        "a = torch.ones(32, 16, dtype=torch.int8) => torch._int_mm(a, a.T)",
        2 * 32 * 16 * 32,
    ),
    "addbmm": ("a = torch.ones(3, 4, 4) => torch.addbmm(a[0], a, a)", 2 * 3 * 4**3),
    "nested": (
        "m, n = torch.nn.Linear(4, 2), torch.nested.nested_tensor([torch.ones(3, 4), torch.ones(2, 4)]) => m(n)",
        2 * 5 * 4 * 2,
    ),
    "vdot": ("a = torch.ones(7) => torch.vdot(a, a)", 14),
    "bilinear": ("m = torch.nn.Bilinear(3, 4, 5) => m(torch.ones(2, 3), torch.ones(2, 4))", 240),
    "lstm": ("m = torch.nn.LSTM(4, 8) => m(torch.ones(5, 2, 4))", 2 * 10 * 32 * (4 + 8)),
    "conv_tbc": ("=> torch.conv_tbc(torch.ones(5, 2, 3), torch.ones(2, 3, 4), torch.ones(4))", 384),
    "int8 weights": (
        "w = torch.ones(8, 16, dtype=torch.int8) => "
        "torch._weight_int8pack_mm(torch.ones(4, 16), w, torch.ones(8))",
        2 * 4 * 16 * 8,
    ),
    "flex": (f"{FLEX} => flex_attention(q, q, q)", 4 * 2 * 256 * 256 * 16),
    "flex causal": (
        f"{FLEX} => flex_attention(q, q, q, block_mask=causal)",
        3 * 2 * 256 * 256 * 16,
    ),
    "grouped": (
        "a, w = torch.ones(32, 16).bfloat16(), torch.ones(4, 16, 8).bfloat16()\n"
        "ends = torch.tensor([8, 16, 24, 32], dtype=torch.int32) => torch._grouped_mm(a, w, ends)",
        2 * 32 * 16 * 8,
    ),
}


@pytest.mark.parametrize("python", [XLA_PYTHON, CURRENT_TORCH])
def test_flops_of_the_less_usual_ops(project, python):
    workloads(project, {name: body for name, (body, _) in FLOPS.items()}, options="steps=2")
    results = measured(project, "--python", python)
    assert {n: r["cost"]["flops"] for n, r in results.items()} == {
        n: f for n, (_, f) in FLOPS.items()
    }
    assert [name for name, each in results.items() if each["notes"]] == []
    assert results["grouped"]["steady"]["counts"]["host_syncs"] == [0, 0]


def test_compiled_flex_attention_counts_the_blocks_of_its_mask(project):
    setup = f"{FLEX}f, k, v = torch.compile(flex_attention), q.clone(), q.clone()"
    workloads(project, {"flex": f"{setup} => f(q, k, v, block_mask=causal)"}, options="steps=2")
    result = measured(project, "--python", CURRENT_TORCH)["flex"]
    assert result["cost"]["flops"] == FLOPS["flex causal"][1]


def test_torchs_patched_functions_behave_as_before(project):
    late = "def twice(x):\n    return x * torch.tensor([2.0])\nsteps = itertools.count()"
    compiled = (
        "f = torch.compile(lambda y: F.one_hot(y, 8) + 1, backend='eager'); y = torch.arange(8)"
    )
    bodies = {
        "scripted": f"{late} => (torch.jit.script(twice) if next(steps) == 4 else twice)(torch.ones(2))",
        "compiled": f"{compiled} => f(y)",
        "profiled late": "import cProfile; steps = itertools.count() => n = next(steps)\n"
        "[abs(k) for k in range(n % 2)]\nif n == 7:\n    with cProfile.Profile(): pass",
    }
    workloads(project, bodies)
    assert measured(project)["compiled"]["cost"]["dispatched_ops"] == 0


CUSTOM = """
@torch.library.custom_op("mine::product", mutates_args=())
def product(a: torch.Tensor) -> torch.Tensor:
    return a @ a
x = torch.ones(64, 64) => x @ x
"""


def test_flops_that_move_into_a_custom_op_are_not_an_improvement(project):
    workloads(project, {"custom": CUSTOM})
    project.torchgate("update", expect=0)
    project.edit("workloads/suite.py", "x @ x", "product(x)")
    [note] = project.check(expect=0).findings()
    assert (note["rule"], sources(note)) == ("not-counted", ["product(x)"])
    assert "mine::product" in note["message"]
    assert "1 not fully measured" in project.torchgate("check").out


SETUP = """
x, labels, index = torch.randn(8, 8), torch.arange(8), torch.tensor(1)
p = torch.nn.Parameter(torch.ones(8, 8)); p.grad = torch.ones(8, 8)
data = TensorDataset(torch.randn(512, 8), torch.arange(512))
steps = itertools.count()
"""
SYNCS = {
    "plateau": (
        "s = torch.optim.lr_scheduler.ReduceLROnPlateau(torch.optim.SGD([p], 0.1)) => s.step(x.sum())",
        1,
    ),
    "adafactor": ("o = torch.optim.Adafactor([p]) => o.step()", 2),
    **{
        name: (f"o = torch.optim.{name}([p]); o.step() => o.step()", 0)
        for name in ("AdamW", "NAdam", "RAdam", "Adagrad", "RMSprop", "Adamax")
    },
    "foreach": ("o = torch.optim.Adam([p], foreach=True) => o.step()", 0),
    "fused": ("o = torch.optim.Adam([p], fused=True) => o.step()", 0),
    "tensor rate": (
        "o = torch.optim.SGD([p], torch.tensor(0.1)); s = torch.optim.lr_scheduler.StepLR(o, 2) "
        "=> o.step(); s.step()",
        0,
    ),
    "index": ("=> x[index]", 1),
    "index by another name": ("one_hot_quantile = index => x[one_hot_quantile]", 1),
    "one_hot": ("=> F.one_hot(labels)", 1),
    "one_hot by an alias": ("encode = F.one_hot => encode(labels, 8)", 0),
    "one_hot in inference": ("=> torch.inference_mode()(F.one_hot)(labels)", 1),
    "one_hot of a host tensor": ("=> F.one_hot(torch.arange(4))", 0),
    "quantile by an alias": ("f, q = torch.quantile, torch.tensor(0.5) => f(x, q)", 0),
    "masked tensor": ("=> x[x > 0] = x.mean()", 1),
    "masked number": ("=> x[x > 0] = 1.0", 0),
    "masked sum": ("=> x.index_put_((x > 0,), torch.tensor(1.0), accumulate=True)", 1),
    "slice": ("=> n = next(steps); a, b = data[n : n + 4]; int(b.max()); a.to(device) @ p", 0),
    "slice, moved first": ("=> a, b = data[:4]; int(b.to(device).max())", 1),
    "slice, never moved": ("=> a, b = data[:4]; int(b.max())", 1),
    "listed": (
        "batches = itertools.cycle(list(DataLoader(data, 256))) "
        "=> a, b = next(batches); int(b.max()); a.to(device), b.to(device)",
        0,
    ),
    "changed, then moved": (
        "batches = iter(DataLoader(data, 4)) => a, b = next(batches); int(b.max()); (a * 2).to(device)",
        0,
    ),
}


@pytest.mark.parametrize("python", [XLA_PYTHON, CURRENT_TORCH])
def test_syncs_are_those_of_an_accelerator(project, python):
    workloads(project, {name: body for name, (body, _) in SYNCS.items()}, SETUP, "steps=2")
    results = measured(project, "--python", python)
    found = {name: each["steady"]["counts"]["host_syncs"] for name, each in results.items()}
    assert found == {name: [count] * 2 for name, (_, count) in SYNCS.items()}


MODEL = """
model, x = torch.nn.Linear(8, 8), torch.randn(4, 8)
kept, steps, window = [], itertools.count(), collections.deque(maxlen=40)
arrays = [numpy.ones(4, numpy.float32)] * 4
numbers, model.room = numpy.ones((200, 200)).tolist(), torch.ones(1 << 20)
warnings.simplefilter("ignore")
"""
CHANGES = {
    "hook": ("model.register_forward_hook(lambda *_: None)", "growth"),
    "tensor hook": ("model.weight.register_hook(lambda g: g); model(x).sum().backward()", "growth"),
    "every other step": (
        "next(steps) % 2 or model.register_forward_pre_hook(lambda *_: None)",
        "growth",
    ),
    "history": ("kept.append(x); sum(kept)", "growth"),
    "periodic history": ("kept.append(x); next(steps) % 2 and sum(kept)", "growth"),
    "own warning": ("warnings.warn('performance did not improve')", None),
    "window": ("window.append(1); [abs(each) for each in window]", None),
    "arrays": ("torch.tensor(arrays)", "slow-warning"),
    "arrays, as_tensor": ("torch.as_tensor(tuple(arrays))", "slow-warning"),
    "stacked arrays": ("torch.tensor(numpy.ones((200, 200), numpy.int8))", None),
    "numbers": ("torch.Tensor(numbers)", "conversion"),
    "anomaly": ("torch.autograd.set_detect_anomaly(True)", "debug-switch"),
    "deterministic": ("torch.use_deterministic_algorithms(True)", "debug-switch"),
    "blocking": ("__import__('os').environ['CUDA_LAUNCH_BLOCKING'] = '1'", "debug-switch"),
}


@pytest.fixture(scope="module")
def changed(shared_project):
    usual = "[model(x).sum().backward() for _ in range(4)]"
    workloads(shared_project, dict.fromkeys(CHANGES, f"=> {usual}"), MODEL)
    shared_project.torchgate("update", expect=0)
    bodies = {name: f"=> {line}\n{usual}" for name, (line, _) in CHANGES.items()}
    workloads(shared_project, bodies, MODEL)
    return shared_project.check(expect=1)


@pytest.mark.parametrize("name", CHANGES)
def test_growth_warnings_and_switches_fail_at_their_line(changed, name):
    line, rule = CHANGES[name]
    found = changed.findings(name, "regression")
    assert [each["rule"] for each in found] == [rule] * bool(rule)
    assert all(line in sources(each)[:3] for each in found)


@pytest.mark.parametrize(
    ("mask", "constant"),
    [
        ("torch.ones(512, 512).tril().log()", True),
        ("x.new_ones(512, 512).tril().log()", True),
        ("torch.rand(512, 512).tril().log()", False),
        ("torch.full((512, 512), next(steps) + 1.0).tril().log()", False),
    ],
)
def test_a_constant_that_is_rebuilt_could_be_made_once(project, mask, constant):
    setup = "x, steps = torch.ones(512, 512), itertools.count()"
    workloads(project, {"masked": f"{setup}\nmask = {mask} => x + mask"})
    project.torchgate("update", expect=0)
    workloads(project, {"masked": f"{setup} => x + {mask}"})
    [found] = project.check(expect=1).findings(None, "regression")
    assert ("made once" in found["advice"]) == constant


LIBRARY = "def forward(x):\n    x.min().item()\n    y = x + 1\n    return y\n"


def test_an_upgrade_that_adds_a_sync_names_the_librarys_line(project, tmp_path):
    library = tmp_path / "site-packages/models.py"
    library.parent.mkdir()
    library.write_text(LIBRARY)
    env = {"PYTHONPATH": str(library.parent)}
    workloads(project, {"step": "import models; x = torch.ones(4) => models.forward(x)"})
    project.torchgate("update", env=env, expect=0)
    library.write_text("# 2.0\n" + LIBRARY.replace("x + 1", "x + 1 if x.all() else x"))
    [found] = project.check(env=env, expect=1).findings(None, "regression")
    assert sources(found) == ["models.forward(x)", "y = x + 1 if x.all() else x"]


LAYERS = """
def forward(x):
    h = x @ x @ x @ x
    small = h[:256] @ x
    return small
"""


@pytest.mark.parametrize("options", ["", "virtual='h100'"])
def test_an_upgrade_that_adds_work_names_the_librarys_line(project, tmp_path, options):
    library = tmp_path / "site-packages/models.py"
    library.parent.mkdir()
    library.write_text(LAYERS)
    env = {"PYTHONPATH": str(library.parent)}
    body = "import models; x = torch.ones(1024, 1024, device=device) => models.forward(x)"
    workloads(project, {"step": body}, "", options)
    project.torchgate("update", env=env, expect=0)
    library.write_text("# 2.0\n" + LAYERS.replace("h[:256]", "h"))
    [found] = project.check(env=env, expect=1).findings(None, "regression")
    assert sources(found) == ["models.forward(x)", "small = h @ x"]


PIPELINE = """
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe
stage = PipelineStage(torch.nn.Linear(8, 8), 0, 2, torch.device("cpu"), x[:4], x[:4].requires_grad_())
schedule = ScheduleGPipe(stage, 2, loss_fn=F.mse_loss) => schedule.step(x)
"""
RANKS = {
    "recv": ("=> dist.recv(x, 1); dist.irecv(x).wait(); dist.send(x, 1)", {"recv": 2, "send": 1}),
    "batch": (
        "=> both = [dist.P2POp(dist.isend, x, 1), dist.P2POp(dist.irecv, x + 1, 1)]\n"
        "[each.wait() for each in dist.batch_isend_irecv(both)]",
        {"recv": 1, "send": 1},
    ),
    "async": (
        "=> dist.all_to_all_single(x + 1, x, async_op=True).get_future().wait()",
        {"all-to-all": 1},
    ),
    "tagged": (
        "import torch.distributed._functional_collectives as funcol\n"
        "group = dist.distributed_c10d._new_group_with_tag([0, 1], pg_tag='experts') "
        "=> funcol.all_reduce(x, 'sum', group) + 1",
        {"all-reduce": 1},
    ),
    "pipeline": (PIPELINE, {"recv": 2, "send": 2}),
}


@pytest.mark.parametrize("python", [XLA_PYTHON, CURRENT_TORCH])
def test_pipeline_and_expert_parallelism_have_their_collectives(project, python):
    bodies = {name: body for name, (body, _) in RANKS.items()}
    workloads(project, bodies, "x = torch.ones(8, 8)", "ranks=2, steps=2")
    for name, result in measured(project, "--python", python).items():
        kinds = {k[12:]: n for k, n in result["cost"].items() if k.startswith("collectives.")}
        assert kinds == RANKS[name][1], name


@pytest.mark.parametrize(("rest", "grows"), [(lambda n: 60 - n, False), (lambda n: 60, True)])
def test_a_progress_bar_that_fills_is_no_growth(rest, grows):
    trend, (filled, empty) = Trend(), ((("bar.py", line, "draw"),) for line in (3, 5))
    for step in range(8):
        trend.add(Counter({filled: 1 + step, empty: rest(step)}))
    assert trend.rates(8) == ({filled: 1} if grows else {})
    assert trend.wants_step() == grows
