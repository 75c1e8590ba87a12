"""Replays consecutive releases of transformers on a virtual H100, each against the one before.

Each architecture has the sizes of a published model, and is built from its configuration.
"""

import argparse
import json
import sys
from collections import Counter
from itertools import pairwise
from pathlib import Path

import common
from common import HEADER, Project, project, row

WORKLOADS = """
import transformers
# Imported here, they are shared by all the workloads.
from transformers import AutoModelForCausalLM, BartModel, GPT2Model, LlamaModel, OlmoeModel, T5Model

def sizes(width, inner, layers, heads, shared, vocabulary, **others):
    return dict(hidden_size=width, intermediate_size=inner, num_hidden_layers=layers,
                num_attention_heads=heads, num_key_value_heads=shared, vocab_size=vocabulary,
                **others)

MODELS = {
    "llama": sizes(2048, 8192, 16, 32, 8, 128256),
    "qwen2": sizes(896, 4864, 24, 14, 2, 151936),
    "qwen3": sizes(1024, 3072, 28, 16, 8, 151936),
    "gemma3_text": sizes(1152, 6912, 26, 4, 1, 262144, sliding_window=512),
    "olmo2": sizes(2048, 8192, 16, 16, 16, 100352),
    "olmoe": sizes(2048, 1024, 16, 16, 16, 50304),
    "gpt2": dict(),
    "gpt_neox": dict(hidden_size=2048, intermediate_size=8192, num_hidden_layers=16,
                     num_attention_heads=8),
    "opt": dict(),
    "bart": dict(encoder_layers=6, decoder_layers=6, d_model=768, encoder_attention_heads=12,
                 decoder_attention_heads=12, encoder_ffn_dim=3072, decoder_ffn_dim=3072),
    "t5": dict(decoder_start_token_id=0),
}

def build(kind, device):
    config = transformers.AutoConfig.for_model(kind, **MODELS[kind])
    task = "Seq2SeqLM" if config.is_encoder_decoder else "CausalLM"
    auto = getattr(transformers, f"AutoModelFor{task}")
    with torch.device(device):
        return auto.from_config(config, dtype=torch.bfloat16), torch.randint(4, 1000, (8, 1024))

def declare(kind):
    @workload(name=f"{kind} training", virtual="h100", warmup=1, steps=2)
    def train(device):
        model, tokens = build(kind, device)
        optimizer = torch.optim.AdamW(model.train().parameters(), fused=True)

        def step():
            mask = torch.ones_like(tokens)
            model(input_ids=tokens, attention_mask=mask, labels=tokens).loss.backward()
            optimizer.step()
            optimizer.zero_grad()

        return step

    @workload(name=f"{kind} generate", virtual="h100", warmup=1, steps=2)
    def generate(device):
        model, tokens = build(kind, device)
        prompt, model = tokens[:, :256].clone(), model.eval()
        options = dict(max_new_tokens=4, min_new_tokens=4, do_sample=False, pad_token_id=0)
        return lambda: model.generate(prompt, attention_mask=torch.ones_like(prompt), **options)

for each in MODELS:
    declare(each)
"""
COUNTS = ("kernels", "dispatched_ops", "bytes_moved", "flops", "python_calls", "device_memory")


def measure(scratch: Project, release: str, given: argparse.Namespace) -> Path:
    """Packages and snapshots are kept in the folder, for a later run."""
    packages, snapshot = given.folder / release, given.folder / f"{release}.json"
    if not packages.exists():
        install = "-m", "pip", "install", "--quiet", "--no-compile", "--target", str(packages)
        scratch.run(sys.executable, *install, f"transformers=={release}")
    if not snapshot.exists():
        before = common.ENVIRON.get("PYTHONPATH", "")
        common.ENVIRON["PYTHONPATH"] = f"{before}:{packages}".lstrip(":")
        options = "--python", given.python, "--jobs", given.jobs, "-o", str(snapshot)
        scratch.torchgate("run", *options, allowed=(0, 3))
        common.ENVIRON["PYTHONPATH"] = before
    return snapshot


def counts(snapshot: Path) -> dict[str, tuple[object, ...]]:
    results = json.loads(snapshot.read_text())["workloads"]
    return {
        each["name"]: (each["steady"]["counts"], *map(each["cost"].get, COUNTS))
        for each in results
        if not each["error"]
    }


def main(given: argparse.Namespace) -> None:
    totals: Counter[str] = Counter()
    with project() as scratch:
        scratch.write("workloads/models.py", HEADER + WORKLOADS)
        snapshots = [measure(scratch, release, given) for release in given.releases]
        for old, new in pairwise(snapshots):
            scratch.torchgate("update", str(old), allowed=(0, 3))
            check = scratch.torchgate("check", "--format", "json", str(new), allowed=(0, 1, 3))
            report, before, after = json.loads(check), counts(old), counts(new)
            for each in report["workloads"]:
                if (name := each["workload"]) not in before or name not in after:
                    totals["not measured"] += 1
                    continue
                rise = each["estimate"]["step_time"] / each["estimate"]["step_time_before"] - 1
                own = [f for f in report["findings"] if f["workload"] == name]
                failed = [f for f in own if f["status"] == "regression"]
                totals.update({"pairs": 1, "whose counts change": before[name] != after[name]})
                totals.update(
                    {"failed": bool(failed), "failed for under 1%": bool(failed) and rise < 0.01}
                )
                for finding in failed:
                    lines = [
                        f"{at['file']}:{at['line']}" for at in finding["locations"] if at["library"]
                    ]
                    row(
                        f"{new.stem}, {name}",
                        f"{rise:+.1%} | {finding['message']} | {' '.join(lines)}",
                    )
    for label, count in totals.items():
        row(label, count)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=lambda text: Path(text).absolute())
    parser.add_argument("releases", nargs="+", help="of transformers, oldest first")
    parser.add_argument("--python", default=sys.executable, help="has a CUDA build of torch")
    parser.add_argument("--jobs", default="2")
    main(parser.parse_args())
