"""`profile --try-fixes`: each printed edit gives the saving that was promised."""

import json

import pytest

from torchgate.model.profile import PROFILE_VERSION, Profile
from torchgate.model.report import Finding
from torchgate.report import profile as layout

CONVOLUTIONS = """import torch
model = torch.nn.Sequential(*(torch.nn.Conv2d(64, 64, 3, padding=1) for _ in range(4))).cuda()
# model
optimizer = torch.optim.AdamW(model.parameters())
for x in torch.utils.data.DataLoader([torch.zeros(1, 1, 1)] * 200, batch_size=8):
    x = x.cuda().repeat(16, 64, 128, 128)
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
"""
MATMULS = """import time, torch
model = torch.nn.Sequential(*(torch.nn.Linear(4096, 4096, device="cuda") for _ in range(8)))
# model
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(100):
    loss = model(torch.ones(1024, 4096, device="cuda")).square().mean()
    loss.backward()
    optimizer.step()
"""
STARVED = """import time, torch
class Slow(list):
    def __getitem__(self, index):
        time.sleep(0.05)
        return torch.zeros(8)
model = torch.nn.Linear(8, 8, device="cuda")
optimizer = torch.optim.SGD(model.parameters(), fused=True)
big = torch.ones(16384, 16384, device="cuda", dtype=torch.bfloat16)
for x in torch.utils.data.DataLoader(Slow(range(100)), num_workers=1):
    big @ big
    model(x.to("cuda", non_blocking=True)).sum().backward()
    optimizer.step()
"""
TRAINER = """import torch, transformers
class Model(torch.nn.Linear):
    def forward(self, x, labels):
        return {"loss": super().forward(x.expand(8192, -1)).mean()}
arguments = transformers.TrainingArguments("out", per_device_train_batch_size=1, report_to="none")
data = [{"x": torch.zeros(4096), "labels": 0}] * 100
transformers.Trainer(Model(4096, 4096), arguments, train_dataset=data).train()
"""
EAGER_XLA = """import torch, torch_xla
torch_xla.experimental.eager_mode(True)
model = torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.Tanh()).to("xla")
optimizer = torch.optim.SGD(model.parameters())
for x in torch.utils.data.DataLoader([torch.zeros(512, 512)] * 800, batch_size=8):
    model(x.to("xla")).sum().backward()
    optimizer.step()
"""
AUTOCAST = "    loss =", '    with torch.autocast("cuda", torch.bfloat16): loss ='
# By fix: its script, what the advice says, and that edit.
EDITS = {
    "tf32": (MATMULS, "# model", 'torch.set_float32_matmul_precision("high")'),
    "autocast": (MATMULS, *AUTOCAST),
    "fused-optimizer": (MATMULS, "parameters())", "parameters(), fused=True)"),
    "channels-last": (CONVOLUTIONS, "# model", "model.to(memory_format=torch.channels_last)"),
    "compile": (CONVOLUTIONS, "# model", "model.forward = torch.compile(model.forward)"),
}


def profiled(project, script, *options, chip="h100"):
    project.write("train.py", script)
    words = "profile", "--virtual", chip, "--format", "json", "--steps", "2", *options
    found = json.loads(project.torchgate(*words, "--", "train.py", expect=0, offline=True).out)
    assert (project.root / "train.py").read_text() == script
    return found["workloads"][0], {each["tried"]: each for each in found["findings"]}


@pytest.mark.parametrize("script", [MATMULS, CONVOLUTIONS], ids=["matmuls", "convolutions"])
def test_an_edit_by_hand_saves_what_was_promised(project, script):
    before, tried = profiled(project, script, "--try-fixes")
    step = before["estimate"]["step_time"]
    for name, (own, old, new) in EDITS.items():
        if own == script:
            after = profiled(project, script.replace(old, new))[0]["estimate"]["step_time"]
            assert step - tried[name]["seconds"] == pytest.approx(after, rel=0.02), name
            assert new.split(", ")[-1].strip(" )").removesuffix(": loss =") in tried[name]["advice"]
            is_exact = name in ("fused-optimizer", "channels-last")
            assert ("numerics" not in str(tried[name]["details"])) == is_exact
    [together] = [each for name, each in tried.items() if "," in name]
    assert together["seconds"] == max(each["seconds"] for each in tried.values())
    assert "tf32" not in together["tried"] and "workers" not in tried
    assert not any(each["metric"].startswith("exposed_time.") for each in tried.values())


def test_a_starved_chip_gets_workers_and_no_fix_that_would_not_help(project):
    before, tried = profiled(project, STARVED, "--try-fixes")
    assert [name for name in tried if name] == ["workers"]
    assert "Give the DataLoader at train.py:9 num_workers=" in tried["workers"]["advice"]
    assert tried["workers"]["seconds"] == pytest.approx(before["throughput"]["wait"], rel=0.05)


def test_a_trainer_gets_its_own_settings(project):
    tried = profiled(project, TRAINER, "--try-fixes")[1]
    assert tried["autocast"]["advice"] == "Give TrainingArguments at train.py:5 bf16=True."
    assert "logging_nan_inf_filter=False" in tried["nan-filter"]["advice"]


def test_eager_xla_is_compiled(project):
    tried = profiled(project, EAGER_XLA, "--try-fixes", chip="v6e-1")[1]
    assert "under `with torch_xla.compile():`" in tried["compile"]["advice"]


def test_fixes_need_a_virtual_chip(project):
    project.write("train.py", MATMULS)
    done = project.cli("profile", "--try-fixes", "--", "train.py")
    assert done.code == 2 and "--virtual h100" in done.err


def test_a_profile_leads_with_five_things_to_do():
    findings = [Finding("w", "cpu", "host-sync", "regression", f"cause {n}") for n in range(7)]
    found = Profile(PROFILE_VERSION, tuple(findings))
    assert layout.render(found).count("✗") == 5 and "2 more to fix" in layout.render(found)
    shown, _, folded = layout.markdown(found).partition("<details>")
    assert "cause 4" in shown and "cause 5" not in shown and "cause 6" in folded
