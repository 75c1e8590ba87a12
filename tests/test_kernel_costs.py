"""Prices for Triton's kernels and for each family of ops, and what happens to those without one."""

import pytest
from builders import judge, result, told
from harness import CUDA_TORCH, XLA_PYTHON, Project, sources
from small_workloads import workloads

from torchgate.model import formulas, unpriced
from torchgate.trace.calls import Tensor
from torchgate.trace.entries import CudaCall

KERNELS = """
import ctypes, torch, triton, triton.language as tl

@triton.jit
def scale(x, n, rounds, B: tl.constexpr):
    at = tl.program_id(0) * B + tl.arange(0, B)
    own = tl.load(x + at, at < n).to(tl.float32)
    for _ in range(rounds):
        own = tl.sin(own) + tl.exp(own)
    tl.store(x + at, own * 2, at < n)

@triton.jit
def product(a, b, c, N, B: tl.constexpr):
    p = tl.program_id(0)
    rows, columns = p // (N // B) * B + tl.arange(0, B), p % (N // B) * B + tl.arange(0, B)
    left = a + rows[:, None] * N + tl.arange(0, 32)[None, :]
    right = b + tl.arange(0, 32)[:, None] * N + columns[None, :]
    total = tl.zeros((B, B), tl.float32)
    for _ in range(N // 32):
        total += tl.dot(tl.load(left), tl.load(right))
        left, right = left + 32, right + 32 * N
    tl.store(c + rows[:, None] * N + columns[None, :], total.to(tl.bfloat16))

@triton.jit
def segments(x, offsets, out):
    p, total = tl.program_id(0), tl.zeros((256,), tl.float32)
    for row in range(tl.load(offsets + p), tl.load(offsets + p + 1)):
        total += tl.load(x + row * 256 + tl.arange(0, 256))
    tl.store(out + p * 256 + tl.arange(0, 256), total)

@triton.jit
def walk(x, n, limit):
    if tl.program_id(0) >= limit:
        return
    at = tl.program_id(0) * 1024
    while at < n:
        tl.store(x + at + tl.arange(0, 1024), 1)
        at += limit * 1024

@triton.jit
def count(x, out, BINS: tl.constexpr):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.atomic_add(out + at % BINS, tl.load(x + at))

def launch(name, blocks):
    driver, module, function = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
    driver.cuModuleLoadData(ctypes.byref(module), b"machine code")
    driver.cuModuleGetFunction(ctypes.byref(function), module, name.encode())
    return lambda: driver.cuLaunchKernel(function, blocks, 1, 1, 256, 1, 1, 0, None, None, None)

def custom(name, schema, make):
    run = launch("_Z6kernelPf", 64)
    return torch.library.custom_op(name, lambda *given: (run(), make(*given))[1], mutates_args=(), schema=schema)
"""
COMMON = """
import torchgate, triton
from kernels import count, custom, launch, product, scale, segments, walk
def ones(*shape, dtype=torch.bfloat16):
    return torch.ones(shape, dtype=dtype, device=device)
x, N = ones(8192, 8192), 1 << 26
"""
FLEX = """
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
q, run = ones(4, 16, 4096, 64), torch.compile(flex_attention)
mask = create_block_mask(lambda b, h, q, k: {}, None, None, 4096, 4096)
=> run(q, q, q, block_mask=mask)
"""
OPAQUE = "op = custom('own::{}', '(Tensor a) -> Tensor', torch.empty_like)"
TUNED = "k = triton.autotune([triton.Config({{'B': n}}) for n in {}], [])(product) => k[lambda m: ((8192 // m['B']) ** 2,)](x, x, x, 8192)"
PRICED = {
    "light": "=> scale[(N // 1024,)](x, N, 0, 1024)",
    "masked": "=> scale[(N // 1024,)](x, N // 2, 0, 1024)",
    "heavy": "=> scale[(N // 1024,)](x, N, 10_000, 1024)",
    "product": "=> product[(64 * 64,)](x, x, x, 8192, 128)",
    "tuned": TUNED.format((32, 128)),
    "segments": "o, y = torch.arange(4097, device=device) * 64, ones(4096, 256) => segments[(4096,)](x, o, y)",
    "walk": "=> walk[(8192,)](x, N, 4096)",
    "one_program": "=> walk[(8192,)](x, N, 1)",
    "atomics": "y = ones(N, dtype=torch.float32) => count[(N // 1024,)](y, y, 4)",
    "full": FLEX.format("q >= 0"),
    "causal": FLEX.format("q >= k"),
    "window": FLEX.format("(q >= k) & (q - k < 256)"),
    "inner_ops": "op = torch.library.custom_op('own::mm', lambda a: a @ a, mutates_args=(), schema='(Tensor a) -> Tensor') => op(x)",
    "float8": "a, s = x.to(torch.float8_e4m3fn), ones(dtype=torch.float32) => torch._scaled_mm(a, a.T, s, s, out_dtype=x.dtype)",
    "int8": "a = x.to(torch.int8) => torch._int_mm(a, a.T)",
    "int4": "w, z = torch._convert_weight_to_int4pack(ones(8192, 4096, dtype=torch.uint8), 8), ones(256, 8192, 2) => torch._weight_int4pack_mm(x, w, 32, z)",
    "grouped": "w, o = ones(8, 8192, 8192), torch.arange(1, 9, device=device).int() * 1024 => torch._grouped_mm(x, w, o)",
    "fft": "y = ones(4096, 4096, dtype=torch.complex64) => torch.fft.fft(y)",
    "prime_fft": "y = ones(4096, 4093, dtype=torch.complex64) => torch.fft.fft(y)",
    "qr": "y = ones(512, 512, dtype=torch.float32) => torch.linalg.qr(y)",
    "sort": "=> x.flatten().sort()",
    "repeats": "y, i, o = ones(1 << 22), ones(1 << 22, dtype=torch.long), ones(4) => o.index_add_(0, i, y)",
    "sorted": "i, o = ones(8192, dtype=torch.long), ones(4, 8192) => o.index_put_((i,), x, accumulate=True)",
    "bitsandbytes": "op = custom('bitsandbytes::gemv_4bit', '(Tensor A, Tensor B) -> Tensor', lambda a, b: torch.empty_like(a)); w = ones(N // 2, dtype=torch.uint8) => op(x[:1], w)",
    "flash_attn": "op = custom('flash_attn::_flash_attn_forward', '(Tensor q, Tensor k, Tensor v, bool causal) -> Tensor', lambda q, *_: torch.empty_like(q)); q = ones(4, 4096, 16, 64) => op(q, q, q, True)",
    "sdpa": "q = ones(4, 16, 4096, 64) =>\nwith torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION): F.scaled_dot_product_attention(q, q, q, is_causal=True)",
    "in_code": OPAQUE.format("in_code")
    + "\ntorchgate.kernel_cost('own::in_c*')(lambda a: {'time': a.numel() / N}) => op(x)",
    "in_policy": OPAQUE.format("in_policy") + " => op(x)",
    "raw": "run = launch('_ZN2ns8declaredEPf', 100) => run()",
}
SOURCE = "__global__ void edited(float *x) { x[0] = 1; }"
# Each has a step, an edit, and what is said of that.
CHANGED = {
    "new": (OPAQUE.format("new") + " => x @ x", ("x @ x", "x @ x; op(x)"), "is new"),
    "shapes": (OPAQUE.format("shapes") + " => op(x[:4096])", ("4096", "4100"), "has other shapes"),
    "calls": (OPAQUE.format("calls") + " => op(x)", ("op(x)", "op(op(x))"), "is called more often"),
    "source": ("run = launch('edited', 1 << 20) => run()", ("", ""), "has other code"),
    "loop": (
        "o, y = torch.empty(4097, device=device, dtype=torch.long), ones(4096, 256) => x + 1",
        ("x + 1", "x + 1; segments[(4096,)](x, o, y)"),
        "is new",
    ),
    "misdeclared": (OPAQUE.format("wrong") + " => x + 1", ("x + 1", "x + 1; op(x)"), "is new"),
}
SMALL = {
    "small": (
        OPAQUE.format("small") + " => x @ x @ x; x @ x @ x; x @ x @ x; x @ x @ x; pass",
        ("pass", "op(x[0, :8])"),
        "",
    )
}
POLICY = """
kernels:
  own::in_policy: {flops: "2 * a.numel * a.shape[-1]", precision: half}
  own::wrong: {flops: 2 * b.numel}
  declared: {time: 3 ms}
"""
MATMUL, PASS = 2 * 8192**3 / 750e12, 2 * 8192**2 / 3e12


@pytest.fixture(scope="module", params=[XLA_PYTHON, CUDA_TORCH], ids=["oldest", "newest"])
def gate(request, tmp_path_factory):
    project, python = Project(tmp_path_factory.mktemp("costs")), ("--python", request.param)
    options, cases = "virtual='h100', warmup=1, steps=1, phase_budget=0", CHANGED | SMALL
    project.write("kernels.py", KERNELS)
    project.write("torchgate.yml", POLICY)
    project.write("edited.cu", SOURCE)
    workloads(project, PRICED | {name: case[0] for name, case in cases.items()}, COMMON, options)
    project.torchgate("run", "-o", "before.json", *python, expect=0)
    project.cli("update", "before.json")
    project.write("edited.cu", SOURCE.replace("= 1", "= sinf(x[0])"))
    workloads(
        project, {k: body.replace(*edit) for k, (body, edit, _) in cases.items()}, COMMON, options
    )
    project.torchgate("run", "-o", "after.json", *python, expect=0)
    project.cost = {name: each["cost"] for name, each in project.measured("before.json").items()}
    project.time = {name: each["device_time"] for name, each in project.cost.items()}
    project.done = project.cli("check", "after.json", "--format", "json")
    return project


@pytest.mark.xdist_group("kernel costs")
class TestOnAVirtualGpu:
    def test_all_of_these_have_a_price(self, gate):
        assert [name for name in PRICED if gate.cost[name]["unpriced"]] == []

    def test_a_triton_kernel_pays_for_its_bytes_its_masks_and_its_arithmetic(self, gate):
        time = gate.time
        assert time["light"] == pytest.approx(2 * PASS, 0.2)
        assert time["masked"] == pytest.approx(time["light"] / 2, 0.25)
        assert time["heavy"] > 1000 * time["light"]
        assert MATMUL < time["product"] < 1.6 * MATMUL

    def test_an_autotuner_takes_the_candidate_with_the_best_estimate(self, gate):
        assert gate.time["tuned"] == gate.time["product"]

    def test_a_loop_gets_its_length_from_arguments_or_from_data(self, gate):
        assert [gate.time["walk"], gate.time["segments"]] == pytest.approx([PASS, PASS], 0.6)

    @pytest.mark.parametrize(
        ("name", "cause"),
        [
            ("one_program", "idle"),
            ("atomics", "atomics"),
            ("repeats", "atomics"),
            ("sorted", "idle"),
        ],
    )
    def test_bytes_are_not_everything(self, gate, name, cause):
        assert gate.cost[name][f"exposed_time.{cause}"] > 0.8 * gate.time[name] > 10 * PASS

    def test_flex_attention_skips_its_empty_blocks(self, gate):
        shares = [gate.time[name] / gate.time["full"] for name in ("causal", "window")]
        assert shares == pytest.approx([33 / 64, 93 / 1024], abs=0.05)

    def test_matmuls_cost_by_their_type_in_any_op(self, gate):
        own = [gate.time[name] / MATMUL for name in ("inner_ops", "grouped", "float8", "int8")]
        assert own == pytest.approx([1, 1, 0.55, 0.55], 0.15)
        assert gate.time["int4"] > MATMUL

    def test_ffts_solvers_and_sorts_have_their_own_costs(self, gate):
        assert gate.time["prime_fft"] > 3 * gate.time["fft"] > 5 * PASS
        assert gate.cost["qr"]["kernel_time.solver_qr"] > 1e-3
        assert gate.cost["sort"]["kernel_time.sort"] > 20 * PASS

    def test_libraries_ops_are_priced_by_their_schemas(self, gate):
        assert gate.time["flash_attn"] == pytest.approx(gate.time["sdpa"], 0.02)
        assert PASS / 4 < gate.cost["bitsandbytes"]["kernel_time.quantized_matmul"] < PASS

    def test_a_cost_can_be_declared(self, gate):
        own = [gate.cost[name]["basis_time.declared"] for name in ("in_code", "in_policy", "raw")]
        assert own == pytest.approx([1, MATMUL, 3e-3], 0.05)

    @pytest.mark.parametrize("name", CHANGED)
    def test_a_change_in_what_has_no_price_fails_at_its_line(self, gate, name):
        (finding,) = (e for e in gate.done.findings(name, "regression") if e["rule"] == "unpriced")
        assert CHANGED[name][2] in finding["message"] and "kernels:" in finding["advice"]
        assert any(call in sources(finding)[0] for call in ("op(", "run()", "segments[", "Launch"))

    def test_the_finding_says_why_there_is_no_price(self, gate):
        said = [str(gate.done.findings(name, "regression")) for name in ("loop", "misdeclared")]
        assert "depends on data" in said[0] and "has no argument 'b', only a" in said[1]

    def test_a_surely_small_kernel_is_a_note(self, gate):
        assert "unpriced" in [each["rule"] for each in gate.done.findings("small", "note")]
        assert not gate.done.findings("small", "regression")

    def test_a_step_with_much_of_it_is_called_a_lower_bound(self, gate):
        assert "a lower bound of" in gate.cli("profile", "after.json", "-k", "calls").out


def step(*parts, **more):
    calls = {unpriced.part("own::op", code, shapes): n for code, shapes, n in parts}
    cost = {"step_time": 0.1, "unpriced": sum(calls.values())} | calls | more
    return result(target="cuda-virtual.h100", cost=cost)


VARYING = {"samples": 8, "samples.batches": 1, "input_size": 99, "input_size.mean": 99}


@pytest.mark.parametrize(
    ("old", "new", "fails"),
    [
        (step((1, 1, 4)), step((1, 1, 2)), False),
        (step((1, 1, 4)), step(), False),
        (step((1, 1, 4)), step((1, 2, 4)), True),
        (step((1, 1, 4), **VARYING), step((1, 2, 4), **VARYING), False),
        (step((1, 1, 4), **VARYING), step((2, 2, 4), **VARYING), True),
        (result(target="cuda-virtual.h100", cost={"step_time": 0.1}), step((1, 1, 4)), False),
    ],
)
def test_only_more_or_other_unpriced_work_fails(old, new, fails):
    assert told(judge(old, new)) == [("regression", "unpriced")] * fails


def test_estimates_at_other_prices_are_inconclusive():
    old, new = (
        result(target="cuda-virtual.h100", cost={"step_time": n}, methods={"prices": digest})
        for n, digest in ((0.1, 9), (0.2, 5))
    )
    assert told(judge(old, new)) == told(judge(new, old)) == [("inconclusive", "method")]


@pytest.mark.parametrize(
    ("text", "outcome"),
    [
        ("2 * x.numel() * x.shape[-1] + n ** 2", 45),
        ("max(x.nbytes, 1e3) / log2(4)", 500),
        ("__import__('os')", "cannot have"),
        ("x.__class__", "cannot have"),
        ("9 ** 9 ** 9", "does not fit"),
        ("x", "does not fit"),
        ("1 - n", "gives -2"),
        ("2 *", "is no formula"),
    ],
)
def test_a_formula_is_arithmetic_and_nothing_else(text, outcome):
    given = {"x": Tensor("f32", 4, "cuda", (2, 3), (3, 1), 6, 24), "n": 3}
    if isinstance(outcome, str):
        with pytest.raises(ValueError, match=outcome):
            formulas.value(text, given)
    else:
        assert formulas.value(text, given) == outcome


@pytest.mark.parametrize(
    "symbol", ["scan", "_Z4scanPfi", "_ZL4scanPf", "_ZN2ns12_GLOBAL__N_14scanIfEEvPT_"]
)
def test_a_kernel_is_known_by_its_plain_name(symbol):
    assert CudaCall(1, 0, 0, 0, 0, symbol).name == "scan"


def test_what_has_no_price_fails_in_a_phase_too(project):
    body = (
        OPAQUE.format("later")
        + "\nsteps = itertools.count(1) =>\nx @ x; n = next(steps)\nif n % 1000 == 0: (x @ x).sum().item()"
    )
    project.write("kernels.py", KERNELS)
    workloads(project, {"later": body}, COMMON, "virtual='h100', steps=2")
    project.torchgate("update", expect=0)
    project.edit("workloads/suite.py", "(x @ x).sum()", "op(x @ x).sum()")
    failing = {
        each["rule"]: each for each in project.check(expect=1).findings("later", "regression")
    }
    assert "op(x @ x)" in sources(failing["unpriced"])[0]
