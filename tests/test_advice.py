"""Each piece of advice on a library's line is given, and following it removes the finding."""

import json

import pytest

from torchgate.rules.library_advice import ADVICE

SCRIPTS = {
    "trainer": """
        from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments
        row = torch.ones(16, dtype=torch.long)
        data = [{"input_ids": row, "labels": row} | ({} if follows else {"attention_mask": row})] * 400
        settings = dict(fp16=True, optim="adamw_torch", logging_steps=1, include_num_input_tokens_seen=True)
        if follows:
            settings = dict(bf16=True, logging_nan_inf_filter=False, accelerator_config={"non_blocking": True})
        model = LlamaForCausalLM(LlamaConfig(64, 32, 64, 1, 2))
        Trainer(model, TrainingArguments("out", report_to=[], **settings), train_dataset=data).train()
        """,
    "accelerate": """
        from accelerate import Accelerator, DataLoaderConfiguration
        accelerator = Accelerator(mixed_precision="fp16", dataloader_config=DataLoaderConfiguration(non_blocking=follows))
        model, data = torch.nn.Linear(8, 8).cuda(), torch.utils.data.DataLoader(torch.ones(400, 8), 4, pin_memory=follows)
        model, optimizer, data = accelerator.prepare(model, torch.optim.AdamW(model.parameters(), fused=follows), data)
        for batch in data:
            normal = torch.distributions.Normal(model(batch), batch, validate_args=not follows)
            accelerator.backward(normal.log_prob(batch).mean())
            optimizer.step()
        """,
    "module": """
        import lightning
        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(8, 8)
            def training_step(self, batch):
                self.log("loss", loss := self.layer(batch).mean(), prog_bar=not follows)
                return loss
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters())
        data = torch.utils.data.DataLoader(torch.ones(400, 8), 4, pin_memory=True)
        lightning.Trainer(accelerator="gpu", log_every_n_steps=50 if follows else 1).fit(Model(), data)
        """,
}


@pytest.fixture(scope="module")
def findings(shared_project):
    declared = "import torchgate\n"
    for name, text in SCRIPTS.items():
        start = "\n        import sys, torch\n        follows = 'True' in sys.argv[1]"
        shared_project.write(f"with_{name}.py", start + text)
        options = f"name={name!r}, virtual='a100', steps=3, phase_budget=0, params={{'follows': [False, True]}}"
        declared += f"torchgate.script('with_{name}.py', {options})\n"
    shared_project.write("workloads/scripts.py", declared)
    found = json.loads(shared_project.torchgate("profile", "--format", "json", expect=0).out)
    return [each for each in found["findings"] if each["rule"] in ("host-sync", "upload")]


@pytest.mark.parametrize("advice", ADVICE, ids=lambda each: each.text[:30])
def test_it_is_given_until_it_is_followed(findings, advice):
    given = {each["workload"][-6:] for each in findings if advice.text in each["advice"]}
    assert given == {"False]"}


def test_a_script_that_follows_it_all_never_waits(findings):
    assert [
        each for each in findings if "True" in each["workload"] and each["rule"] == "host-sync"
    ] == []


def test_each_line_of_a_library_has_its_count_and_no_advice_that_cannot_be_followed(findings):
    [syncs] = [
        f
        for f in findings
        if f["workload"] == "accelerate[follows=False]" and f["rule"] == "host-sync"
    ]
    counts = [int(at["note"].split()[0]) for at in syncs["locations"] if at["library"]]
    assert sum(counts) == syncs["current"] and "torch.where" not in syncs["advice"]
