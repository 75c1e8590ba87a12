"""`torchgate profile`: what is slow today, with no baseline."""

import base64
import json
import re
from xml.etree import ElementTree

import builders
import jsonschema
import pytest
from harness import sources

from torchgate.formats.document import schema

SUITE = """
import itertools
import torch.nn.functional as F
from somelib import layers

quiet = lambda **options: workload(timing=False, **options)

class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = torch.nn.Linear(32, 128), torch.nn.Linear(128, 8)
    def forward(self, x):
        h = self.up(x)
        return self.down(h.relu())

@quiet()
def clean():
    model = torch.nn.Sequential(Block(), torch.nn.Linear(8, 32), Block())
    optimizer, steps = torch.optim.AdamW(model.parameters()), itertools.count()
    x, q = torch.randn(16, 32), torch.randn(2, 2, 8, 8)
    def step():
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        F.scaled_dot_product_attention(q, q, q, dropout_p=0.1)
        if next(steps) % 5 == 0:
            print(loss.item())
    return step

@quiet()
def slow():
    w, q, kept = torch.randn(64, 64, requires_grad=True), torch.randn(4, 16, 16), []
    def step():
        wide = w.double() @ w.double()
        scores = (q @ q.mT).softmax(-1) @ q
        kept.append(wide.sum())
        return layers.checked(scores)
    return step

@quiet()
def dynamo():
    @torch.compile(backend="eager")
    def model(x, tag):
        print(end="")
        return x * len(tag)
    x, steps = torch.ones(4), itertools.count()
    return lambda: model(x, f"step {next(steps)}")

@quiet(device="xla")
def lazy(device):
    x, steps = torch.randn(64).to(device), itertools.count(1)
    def step():
        y = x[: next(steps)].sum()
        return y + x.median()
    return step
"""
LIBRARY = "def checked(x):\n    assert x.isfinite().all()\n    return x @ x\n"


def profile(project, *arguments, expect=0, **options):
    found = json.loads(
        project.torchgate("profile", "--format", "json", *arguments, expect=expect, **options).out
    )
    jsonschema.validate(found, schema("profile"))
    return found


@pytest.fixture(scope="module")
def measured(shared_project, tmp_path_factory):
    packages = tmp_path_factory.mktemp("site-packages")
    (packages / "somelib").mkdir()
    (packages / "somelib/layers.py").write_text(LIBRARY)
    shared_project.workloads(SUITE)
    shared_project.env = {"PYTHONPATH": str(packages)}
    shared_project.torchgate("run", env=shared_project.env, expect=0)
    return shared_project


@pytest.fixture(scope="module")
def found(measured):
    return profile(measured, "snapshot.json")


def of(found, name):
    return {each["rule"]: each for each in found["findings"] if each["workload"] == name}


def test_clean_code_gets_no_finding(found):
    assert of(found, "clean") == {}


@pytest.mark.parametrize(
    ("name", "rule", "line"),
    [
        ("slow", "dtype", "w.double()"),
        ("slow", "attention", "softmax"),
        ("slow", "leak", "kept.append"),
        ("slow", "host-sync", "layers.checked"),
        ("dynamo", "graph-break", "print("),
        ("dynamo", "dynamo-recompile", "print("),
        ("lazy", "recompile", "next(steps)"),
        ("lazy", "fallback", "median"),
    ],
)
def test_each_flaw_has_its_line_and_advice(found, name, rule, line):
    finding = of(found, name)[rule]
    assert line in sources(finding)[0] and finding["advice"] and not finding["accept"]


def test_the_worst_comes_first(found):
    rules = [each["rule"] for each in found["findings"]]
    assert rules[0] == "recompile" and rules.index("fallback") < rules.index("attention")


def test_the_librarys_line_is_under_the_users(found):
    own, library = of(found, "slow")["host-sync"]["locations"]
    assert (own["library"], library["library"]) == (False, True)
    assert (library["file"], library["line"]) == ("somelib/layers.py", 2)


def test_costs_by_line_and_by_module(found):
    (clean,) = (each for each in found["workloads"] if each["workload"] == "clean")
    flops, moved, memory = clean["costs"]
    assert flops["lines"][0]["at"]["source"] == "h = self.up(x)"
    # Forward and both gradients. The first block needs none for the model's input.
    assert flops["modules"][0] == {"module": "2.up (Linear)", "amount": 3 * 2 * 16 * 32 * 128}
    assert sum(each["amount"] for each in flops["lines"]) == flops["total"]
    assert moved["modules"][0]["module"] == "the optimizer"
    assert max(clean["memory"]) == memory["total"] > min(clean["memory"])


def test_every_format(measured):
    shown = {
        format: measured.cli("profile", "snapshot.json", "--format", format).out
        for format in ("text", "markdown", "junit", "html")
    }
    assert all("somelib/layers.py:2" in each for each in shown.values())
    assert ElementTree.fromstring(shown["junit"]).find("*/*/failure") is not None
    charts = dict(
        re.findall(
            r'<img alt="([^":,]*)[^"]*" src="data:image/svg\+xml;base64,([^"]*)', shown["html"]
        )
    )
    assert {
        "memory during one step",
        "FLOPs by module",
    } <= charts.keys() and "<script" not in shown["html"]
    assert all(len(ElementTree.fromstring(base64.b64decode(each))) for each in charts.values())


def test_update_says_what_it_accepts_and_check_shows_the_library(measured):
    lines = measured.cli("update", "snapshot.json").out.splitlines()
    warned = {line.split()[4]: line for line in lines if "torchgate profile" in line}
    assert warned.keys() == {"slow", "dynamo", "lazy"}
    assert "recompiles on every step; aten::median falls back" in warned["lazy"]
    measured.edit(
        "workloads/suite.py",
        "        optimizer.step()",
        "        optimizer.step()\n        layers.checked(q)",
    )
    done = measured.check("-k", "clean", env=measured.env, expect=1)
    (finding,) = (each for each in done.findings("clean") if each["rule"] == "host-sync")
    assert sources(finding)[0] == "layers.checked(q)" and finding["locations"][-1]["library"]


def test_a_script_needs_no_file_of_torchgates_and_finds_its_device(project):
    project.write(
        "train.py",
        """
        import importlib, sys, torch
        xla = importlib.import_module("torch_xla")
        w = torch.ones(8, 8, device="xla", requires_grad=True)
        optimizer = torch.optim.SGD([w], lr=0.1)
        assert sys.argv[1:] == ["--format", "x"]
        while True:
            loss = (w @ w).sum()
            loss.backward()
            optimizer.step()
            xla.sync()
            loss.item()
        """,
    )
    project.write("baselines/cpu/broken.yaml", "{")
    before = project.files()
    found = profile(project, "--", "train.py", "--format", "x")
    assert [(f["target"], f["rule"], sources(f)[0]) for f in found["findings"]] == [
        ("xla-cpu", "host-sync", "loss.item()")
    ]
    assert project.files() == before


def test_what_was_not_measured_is_not_clean(project):
    lost = builders.result(unavailable={"trace": "it was killed"}, unmeasured={"flops": "trace"})
    done = project.cli("profile", project.snapshot(builders.snapshot(lost)))
    assert done.code == 3 and "it was killed" in done.out and "nothing to fix" not in done.out


def test_the_policy_can_silence_a_flaw(project):
    name = project.snapshot(
        builders.snapshot(builders.result(counts={"host_syncs": 1}, fallbacks={"aten::median": 1}))
    )
    assert "2 things to fix" in project.cli("profile", name).out
    project.write(
        "torchgate.yml", "allow_fallbacks: [aten::median]\nseverities: {host-sync: ignore}"
    )
    assert "nothing to fix" in project.cli("profile", name).out


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (("--", "gone.py"), "gone.py: no such file"),
        (("train.py", "--tiny"), "go after --"),
        (("--",), "give the script"),
        (("--ranks", "2"), "applies to a script"),
        (("--steps", "0", "--", "train.py"), "at least 1"),
        (("--", "torchrun", "gone.py"), "gone.py: no such file"),
    ],
)
def test_bad_usage(project, arguments, problem):
    project.write("train.py", "")
    done = project.cli("profile", *arguments)
    assert done.code == 2 and problem in done.err


CHECKPOINTED = """
from torch.utils.checkpoint import checkpoint

class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.c, self.d = (torch.nn.Linear(64, 64) for _ in range(4))
    def forward(self, x):
        x = self.b(self.a(x))
        return self.d(self.c(x)).sin()

class Method(torch.nn.Module):
    def inner(self, x):
        return (x @ x).sin()
    def forward(self, x, reentrant):
        y = checkpoint(self.inner, x, use_reentrant=reentrant)
        return y

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.block, self.method = Block(), Method()
    def forward(self, x, reentrant):
        return checkpoint(self.block, self.method(x, reentrant), use_reentrant=reentrant)

@workload(timing=False, params={"reentrant": [False, True]})
def train(reentrant):
    model, x = Model(), torch.ones(64, 64, requires_grad=True)
    return lambda: model(x, reentrant).sum().backward()
"""


def test_recomputed_work_is_charged_to_its_own_module_and_line(project):
    project.workloads(CHECKPOINTED)
    project.torchgate("run", expect=0)
    results = project.measured().values()
    # A forward pass, its recomputation and two gradients.
    layer = 4 * 2 * 64**3
    assert len(results) == 2
    for result in results:
        modules = {name: own.get("flops.f32") for name, own in result["modules"].items()}
        assert {name: n for name, n in modules.items() if n} == {
            "method (Method)": layer,
            **{f"block.{each} (Linear)": layer for each in "abcd"},
        }
        lines = {e["at"]["source"][:12]: e["figures"].get("flops.f32") for e in result["sites"]}
        assert lines["x = self.b(s"] == lines["return self."] == 2 * layer
        assert lines["return check"] == 5 * layer
