"""Only `worker/torch_api/` knows torch's private names, and one that is gone is never a 0."""

import ast
import re

import pytest
from harness import CURRENT_TORCH, ROOT, XLA_PYTHON

SOURCE = ROOT / "checker/torchgate"
OUTSIDE = [p for p in SOURCE.glob("worker/**/*.py") if "torch_api" not in p.parts]
# The owners of private names that are not torch's.
OTHERS = {"self", "cls", "sys", "os", "atexit", "super()", "CudaCall", "held"}
OWN_STRINGS = {"_torchgate_step", "_lru_cache_wrapper", "_pytest"}
# A named tuple's `_replace` is public.
PRIVATE = re.compile(r"(?!_replace$)_[A-Za-z]\w*(?<!__)")
IN_A_STRING = re.compile(r"^_[A-Za-z]\w*$|torch\w*(\.\w+)*\._[a-z]|\w::_\w")


def offences(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            module = getattr(node, "module", None) or ""
            for path in (f"{module}.{each.name}".lstrip(".") for each in node.names):
                private = re.match(r"torch(_xla)?\.", path) and "._" in path
                if private or path.endswith((".Name", "Patch", ".Function")):
                    yield path
        elif isinstance(node, ast.Attribute):
            owner = ast.unparse(node.value)
            if (PRIVATE.fullmatch(node.attr) and owner not in OTHERS) or (
                isinstance(node.ctx, ast.Store)
                and owner.partition(".")[0] in ("torch", "torch_xla")
            ):
                yield ast.unparse(node)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            if IN_A_STRING.search(node.value) and node.value not in OWN_STRINGS:
                yield node.value
        elif isinstance(node, ast.Call) and re.match(r"setattr\(torch", ast.unparse(node)):
            yield ast.unparse(node)


def test_nothing_else_names_or_patches_torchs_internals():
    found = {str(p.relative_to(SOURCE)): list(offences(p.read_text())) for p in OUTSIDE}
    assert {path: names for path, names in found.items() if names} == {}


@pytest.mark.parametrize(
    "line",
    [
        "from torch._dynamo import utils",
        "from torch.utils import _pytree",
        "tensor._version",
        "getattr(func, '_schema')",
        "name == 'aten::_to_copy'",
        "import_module('torch._inductor')",
        "torch.compile = mine",
        "setattr(torch, name, mine)",
        "from torchgate.worker.torch_api.patching import Patch",
    ],
)
def test_that_check_sees_each_way_round_it(line):
    assert list(offences(line))


LISTED = """
import importlib.util, torch
from torchgate.worker.torch_api import lookup, names, patches

def listed(value):
    if isinstance(value, lookup.Name | lookup.Function):
        yield value
    elif isinstance(value, dict | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from listed(each)

for name in listed((vars(names), vars(patches))):
    if importlib.util.find_spec(name.module.partition(".")[0]):
        try:
            name.get()
        except lookup.Missing:
            print(name.path)
"""
FORMULAS = """
import torch, torch.nn.attention.flex_attention
from torch.utils.flop_counter import flop_registry
from torchgate.trace.op_names import may_be_heavy
from torchgate.worker.torch_api.flop_formulas import FORMULAS

known = {*FORMULAS, *(getattr(op, "_qualified_op_name", "") for op in flop_registry)}
for op in torch._C._dispatch_get_all_op_names():
    name = op.partition(".")[0]
    whole = not torch._C._dispatch_has_kernel_for_dispatch_key(op, "CompositeImplicitAutograd")
    if name.startswith("aten::") and whole and may_be_heavy(name) and name not in known:
        print(name)
"""


def printed(project, python, code):
    env = {"PYTHONPATH": str(ROOT / "checker")}
    return set(project.run(python, "-c", code, env=env, expect=0, offline=True).out.split())


@pytest.mark.parametrize("python", [XLA_PYTHON, CURRENT_TORCH])
def test_every_listed_name_exists_unless_it_needs_another_device(project, python):
    assert printed(project, python, LISTED) == {"torch:tpu._get_cache_misses"}


@pytest.mark.parametrize("python", [XLA_PYTHON, CURRENT_TORCH])
def test_every_matmul_convolution_and_attention_op_has_a_formula(project, python):
    """What is left is reported as not counted."""
    others = re.compile(r"fft|linalg|solve|cholesky|geqrf|ormqr|dist|quantized_(lstm|gru)")
    assert [op for op in printed(project, python, FORMULAS) if not others.search(op)] == []


@pytest.mark.parametrize(
    ("name", "figure"),
    [
        ("torch._C._autograd._get_sequence_nr", "flops"),
        ("torch._C._autograd._top_saved_tensors_default_hooks", "saved_bytes"),
        ("torch._dynamo.utils.graph_break_reasons", "graph_breaks"),
    ],
)
def test_a_dropped_name_leaves_its_figure_not_measured(project, name, figure):
    step = (
        "@workload(timing=False)\ndef step():\n    x = torch.ones(4, 4)\n    return lambda: x @ x"
    )
    project.workloads(f"import torch._dynamo\ndel {name}\n{step}")
    found = project.check(expect=3)
    assert f"has no {name}" in found.findings(None, "error")[0]["message"]
    project.torchgate("run", "-o", "snapshot.json")
    result = project.measured()["step"]
    assert figure in result["unmeasured"] and figure not in result["cost"] | result["totals"]
