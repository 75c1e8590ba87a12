"""Public training scripts on a virtual GPU, unedited and at their default sizes.

Each is recorded with `update`, and its `check` is then measured. Their data is made up here.
"""

import argparse
import json
import os
import pickle
import shutil
import subprocess
import sys
import time
from base64 import b64encode
from pathlib import Path

import numpy
import yaml
from common import ENVIRON, Project, cpu_seconds, project
from PIL import Image

from torchgate.virtual.building import cache_folder

GIB = 2**30
TRAINER = """
import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

tokens = torch.randint(50257, (512, 1024))
data = [{"input_ids": row, "labels": row} for row in tokens]
arguments = TrainingArguments("out", bf16=True, report_to=[])
Trainer(GPT2LMHeadModel(GPT2Config()), arguments, train_dataset=data).train()
"""
CHECKPOINT = """
import torch
from model import GPT, GPTConfig

sizes = vars(GPTConfig())
saved = {"model": GPT(GPTConfig()).state_dict(), "model_args": sizes}
torch.save(saved | {"config": {"dataset": "openwebtext"}}, "out/ckpt.pt")
"""
# A checkpoint that is a hole in its file, and a tokenizer with as many tokens as Llama 2's.
WEIGHTS = """
import os, sentencepiece, torch
from model import Transformer

os.makedirs("7B")
with torch._subclasses.FakeTensorMode():
    weights = {k: v.bfloat16() for k, v in Transformer.from_name("7B").state_dict().items()}
with torch.serialization.skip_data(materialize_fake_tensors=True):
    torch.save(weights, "7B/model.pth")
sentencepiece.SentencePieceTrainer.train(
    sentence_iterator=iter(["Hello, my name is"]), model_prefix="7B/tokenizer", model_type="char",
    vocab_size=32100, user_defined_symbols=[f"<{n}>" for n in range(32000)],
)
"""
LLAMA = """
import torch, transformers
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

torch.distributed.init_process_group("nccl")
config = transformers.LlamaConfig(128256, 4096, 14336, 32, 32, 8, max_position_embeddings=8192)
with torch.device("meta"):
    model = transformers.LlamaForCausalLM(config)
for part in (*model.model.layers, model):
    fully_shard(part, mp_policy=MixedPrecisionPolicy(torch.bfloat16))
model.to_empty(device="cuda")
optimizer = torch.optim.AdamW(model.parameters())
tokens = torch.randint(128256, (1, 8192), device="cuda")
while True:
    model(tokens, labels=tokens, use_cache=False).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
"""
TITAN = (
    "-m torchtitan.train --job.config_file torchtitan/models/llama3/train_configs/llama3_8b.toml "
    "--model.hf_assets_path tests/assets/tokenizer --training.dataset c4_test "
    "--training.dataset_path corpus"
)
# The published runs were of December 2024's code, on H100s with 96 GB.
PUBLISHED = (
    "train.py --job.config_file train_configs/llama3_8b.toml --model.tokenizer_path tokens "
    "--training.dataset c4_test --training.dataset_path corpus --training.batch_size 2"
)
POLICY = "chips:\n  h100-96: {like: h100, memory: 95 GiB, bandwidth: 2.4 TB/s, power: 500 W}\n"


def titan(ranks: int, variable: str = "PYTORCH_ALLOC_CONF") -> dict[str, object]:
    """Each version's own shell script sets this variable."""
    return {"virtual": "h100-96", "ranks": ranks, "env": {variable: "expandable_segments:True"}}


# Its checkout, its command and its options.
PROGRAMS = {
    "nanoGPT train.py, eager": ("nanogpt", "train.py --compile=False", {"virtual": "a100-40"}),
    "nanoGPT train.py, compiled": ("nanogpt", "train.py", {"virtual": "h100"}),
    "nanoGPT sample.py": (
        "nanogpt",
        "sample.py",
        {"virtual": "h100", "step": "model:GPT.generate", "warmup": 1, "steps": 2},
    ),
    "gpt-fast, 7B, compiled": (
        "gptfast",
        "generate.py --compile --checkpoint_path 7B/model.pth",
        {"virtual": "a100", "step": "generate:generate", "warmup": 1, "steps": 2},
    ),
    "Trainer, GPT-2": ("", "trainer.py", {"virtual": "h100"}),
    "timm train.py": ("timm", "train.py --data-dir images", {"virtual": "rtx4090"}),
    "Llama 3 8B, transformers, 64 ranks": ("", "llama.py", {"virtual": "h100", "ranks": 64}),
    "torchtitan, 8 ranks": ("torchtitan", TITAN, titan(8)),
    "torchtitan, 64 ranks": ("torchtitan", TITAN, titan(64)),
    "torchtitan, batch 2, 8 ranks": (
        "torchtitan",
        f"{TITAN} --training.local_batch_size 2",
        titan(8),
    ),
    **{
        f"torchtitan of 2024, {ranks} ranks, {how}": (
            "published",
            PUBLISHED + flag,
            titan(ranks, "PYTORCH_CUDA_ALLOC_CONF") | {"steps": 2},
        )
        for ranks in (8, 128)
        for how, flag in (("eager", ""), ("compiled", " --training.compile"))
    },
}


def make_data(scratch: Project, checkout: str, command: str, python: str) -> None:
    random, root = numpy.random.default_rng(0), scratch.root
    if checkout == "nanogpt":
        for split in ("train", "val"):
            random.integers(50257, size=1 << 20, dtype="u2").tofile(
                root / f"data/openwebtext/{split}.bin"
            )
    if command == "sample.py":
        letters = dict(enumerate(map(chr, range(50304))))
        table = {"itos": letters, "stoi": {letter: n for n, letter in letters.items()}}
        (root / "data/openwebtext/meta.pkl").write_bytes(pickle.dumps(table))
        (root / "out").mkdir()
        scratch.run(python, "-c", CHECKPOINT)
    if checkout == "gptfast":
        scratch.write(".gitignore", "7B/\n")
        scratch.run(python, "-c", WEIGHTS)
    for split, count in (("train", 2048), ("validation", 8)) if checkout == "timm" else ():
        (folder := root / "images" / split / "grey").mkdir(parents=True)
        for number in range(count):
            Image.new("RGB", (256, 256), "grey").save(folder / f"{number}.jpg")
    if checkout == "published":  # The tokenizer gives the size of the vocabulary.
        tokens = (n.to_bytes(1 if n < 256 else 3, "big") for n in range(128_000))
        scratch.write(
            "tokens", "".join(f"{b64encode(t).decode()} {n}\n" for n, t in enumerate(tokens))
        )
    if checkout in ("torchtitan", "published"):
        words = (" ".join(map(str, random.integers(1000, size=500))) for _ in range(500))
        scratch.write("corpus/data.json", "\n".join(json.dumps({"text": each}) for each in words))
    scratch.write("trainer.py", TRAINER)
    scratch.write("llama.py", LLAMA)
    scratch.write("torchgate.yml", POLICY)


def cpu_of(scratch: Project, *arguments: str) -> str:
    before = cpu_seconds()
    scratch.torchgate(*arguments, allowed=(0,))
    return f"{cpu_seconds() - before:.0f} CPU s"


def after_an_edit(scratch: Project, file: str, *arguments: str) -> str:
    command = sys.executable, "-m", "torchgate", "check", "--watch", "--format", "json", *arguments
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=scratch.root, env=ENVIRON, **pipes) as watcher:
        watcher.stdout.readline()
        time.sleep(1)
        began = time.perf_counter()
        scratch.write(file, (scratch.root / file).read_text() + "\nedited = True\n")
        watcher.stdout.readline()
        watcher.terminate()
        return f"{time.perf_counter() - began:.0f} s"


def measure(name: str, given: argparse.Namespace) -> str:
    checkout, command, options = PROGRAMS[name]
    with project() as scratch:
        if checkout:
            ignored = shutil.ignore_patterns(".git")
            shutil.copytree(
                getattr(given, checkout), scratch.root, ignore=ignored, dirs_exist_ok=True
            )
        make_data(scratch, checkout, command, given.python)
        declared = f"torchgate.script({command!r}, name='job', **{options!r})"
        scratch.write("workloads/job.py", f"import torchgate\n{declared}\n")
        if given.keep:
            shutil.copytree(scratch.root, given.keep)
        torchgate = sys.executable, "-m", "torchgate"
        python = "--python", given.python
        if given.profile:
            for kept in ("triton", "inductor"):
                shutil.rmtree(cache_folder(os.environ) / kept, ignore_errors=True)
            runs = [cpu_of(scratch, "profile", *python) for _ in range(given.profile)]
            return f"| {name} | {', '.join(runs)} |"
        scratch.torchgate("update", *python, allowed=(0,))
        if given.against:
            scratch.commit()
            alone = cpu_of(scratch, "check", *python)
            scratch.write("notes.txt", "a harmless change")
            return f"| {name} | {alone}, {cpu_of(scratch, 'check', '--against', 'HEAD', *python)} |"
        if given.watch:
            return f"| {name} | {after_an_edit(scratch, command.split()[0], *python)} |"
        if given.estimate:
            stored = yaml.safe_load(next(scratch.root.glob("baselines/*/job.yaml")).read_text())
            return f"| {name} | {stored['cost']} |"
        before = cpu_seconds()
        check = "check", "--format", "json", "--python", given.python
        report, seconds, memory = scratch.capped(8 * GIB, *torchgate, *check)
        spent, verdict = cpu_seconds() - before, json.loads(report)["verdict"]
        baseline = yaml.safe_load(next(scratch.root.glob("baselines/*/job.yaml")).read_text())
    cost, syncs = baseline["cost"], baseline["counters"]["host_syncs"] / baseline["steps"]
    return (
        f"| {name} | {verdict} | {cost['step_time'] * 1e3:.4g} | {cost['kernels']:,.0f} "
        f"| {syncs:g} "
        f"| {cost['device_memory'] / GIB:.2f} | {cost['reserved_memory'] / GIB:.2f} "
        f"| {spent:.0f} | {seconds:.0f} | {memory / GIB:.2f} |"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for checkout in ("nanogpt", "gptfast", "timm", "torchtitan"):
        parser.add_argument(f"--{checkout}", type=Path, help="its checkout")
    parser.add_argument("--published", type=Path, help="a checkout of torchtitan at 3f20451")
    parser.add_argument("--python", default=sys.executable, help="has requirements/benchmarks.txt")
    parser.add_argument("-k", default="", help="only the programs with this in their names")
    parser.add_argument("--estimate", action="store_true", help="print the costs, with no check")
    parser.add_argument("--profile", type=int, help="time so many profiles, the first one cold")
    parser.add_argument("--against", action="store_true", help="time a check with a kept base")
    parser.add_argument("--watch", action="store_true", help="time --watch after an edit")
    parser.add_argument("--keep", type=Path, help="copy the one program's project here")
    arguments = parser.parse_args()
    print(
        "| Program | Check | ms | Kernels | Syncs | Allocated | Reserved | CPU s | s | Host GiB |"
    )
    for name, (checkout, _, _) in PROGRAMS.items():
        if arguments.k in name and (not checkout or getattr(arguments, checkout)):
            print(measure(name, arguments), flush=True)
