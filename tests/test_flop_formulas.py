"""The FLOP formulas, against values that were found another way."""

import json

import pytest
from harness import CUDA_TORCH, CURRENT_TORCH, ROOT, XLA_PYTHON
from small_workloads import measured, workloads


@pytest.mark.parametrize("python", [XLA_PYTHON, CURRENT_TORCH], ids=["oldest", "current"])
@pytest.mark.parametrize("program", ["flop_overloads.py", "flop_samples.py"])
def test_each_formula_gives_the_expected_value(project, python, program):
    env = {"PYTHONPATH": str(ROOT / "checker")}
    done = project.run(python, ROOT / "tests" / program, env=env, expect=0, offline=True)
    rows = json.loads(done.out)
    assert len(rows) > 200
    assert [(label, got, expected) for label, got, expected in rows if got != expected] == []


COMMON = """
from torch.nn.attention import SDPBackend, sdpa_kernel
aten = torch.ops.aten
def ones(*shape):
    return torch.ones(shape, dtype=torch.bfloat16, device=device, requires_grad=True)
def backward(out):
    torch.autograd.grad(out, (q, k), out)
def offsets(*ends):
    return torch.tensor(ends, dtype=torch.int32, device=device)
q, k = ones(2, 4096, 32, 128), ones(2, 4096, 8, 128)
"""
# A step for each 4096 x 4096 scores of 32 heads: two products forwards and five backwards.
SQUARE = 7 * 2 * 32 * 4096**2 * 128
FLASH = (
    "backward(aten._flash_attention_forward(q, k, k, ends, ends, 6144, 6144, 0.0, True, False)[0])"
)
PACKED = "q, k = ones(8192, 32, 128), ones(8192, 8, 128)\n"
BODIES = {
    "sdpa": """=>
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            backward(F.scaled_dot_product_attention(*(t.transpose(1, 2) for t in (q, k, k)), is_causal=True, enable_gqa=True))
        """,
    "direct": f"ends = None => {FLASH}",
    "packed": f"{PACKED}ends = offsets(0, 4096, 8192) => {FLASH}",
    "uneven": f"{PACKED}ends = offsets(0, 2048, 8192) => {FLASH}",
    "out_dtype": "x = q.detach().view(-1, 4096)[:4096]; total = x.float() => torch.addmm(total, x, x, out_dtype=torch.float32)",
}


@pytest.mark.parametrize("python", [XLA_PYTHON, CUDA_TORCH], ids=["oldest", "newest"])
def test_each_way_to_call_a_gpu_kernel_has_its_flops_and_its_time(project, python):
    workloads(project, BODIES, COMMON, "virtual='h100', steps=2")
    cost = {name: each["cost"] for name, each in measured(project, "--python", python).items()}
    squares = {"sdpa": 2, "direct": 2, "packed": 2, "uneven": 0.5**2 + 1.5**2}
    assert {name: each["flops.bf16"] for name, each in cost.items()} == {
        "out_dtype": 2 * 4096**3
    } | {name: count * SQUARE for name, count in squares.items()}
    for name, count in squares.items():
        expected = cost["sdpa"]["step_time.compute"] * count / 2
        assert cost[name]["step_time.compute"] == pytest.approx(expected, 0.03)
        assert "step_time.syncs" not in cost[name]
