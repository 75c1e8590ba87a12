"""Harmless refactors of real models' training steps, and how many of them are flagged.

They are model-labelled as harmless. Nothing is downloaded: each model is built from its configuration.
"""

import argparse

from common import ENVIRON, HEADER, project, row

STEP = """
import collections, contextlib, dataclasses, functools, logging, torchvision, transformers
import torch.nn.functional as F
from transformers import BertForMaskedLM, GPT2LMHeadModel, LlamaForCausalLM, optimization

@workload(timing=False, steps=4, name="NAME"OPTIONS)
def train(device):
    model, inputs, labels = MODEL
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, foreach=True)
    # set-up
    def step():
        optimizer.zero_grad()
        logits = FORWARD
        loss = F.cross_entropy(logits.view(-1, logits.size(-1)), labels.view(-1))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss

    return step
"""
TOKENS = "torch.randint(1000, (4, 64)), torch.randint(1000, (4, 64))"
IMAGES = "torch.randn(8, 3, 64, 64), torch.randint(10, (8,))"
SIZES = "hidden_size=128, intermediate_size=512, num_hidden_layers=2, num_attention_heads=4"
LLAMA = f"transformers.LlamaConfig({SIZES}, vocab_size=1000)"
MODELS = {
    "gpt2": "transformers.GPT2LMHeadModel(transformers.GPT2Config(1000, 64, 128, 2, 4))",
    "llama": f"transformers.LlamaForCausalLM({LLAMA})",
    "bert": f"transformers.BertForMaskedLM(transformers.BertConfig(1000, {SIZES}))",
    "resnet": "torchvision.models.resnet18(num_classes=10)",
    "mobilenet": "torchvision.models.mobilenet_v2(num_classes=10)",
    "vit": "torchvision.models.VisionTransformer(64, 8, 2, 4, 128, 512, num_classes=10)",
}
FULL_SIZE = {
    SIZES: "hidden_size=768, intermediate_size=3072, num_hidden_layers=12, num_attention_heads=12",
    "(1000, 64, 128, 2, 4)": "()",
    "vocab_size=1000": "vocab_size=50257",
    "vocab_size=1024": "vocab_size=50304",
    "BertConfig(1000": "BertConfig(30522",
    "(4, 64)": "(16, 512)",
    "(64, 8, 2, 4, 128, 512,": "(224, 16, 12, 12, 768, 3072,",
    "(8, 3, 64, 64)": "(128, 3, 224, 224)",
    "(10, (8,))": "(10, (128,))",
}
LOSS = "F.cross_entropy(logits.view(-1, logits.size(-1)), labels.view(-1))"
CLIP = "torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)"
SET_UP, RETURN = "# set-up", "return loss"
DDP = "model = torch.nn.parallel.DistributedDataParallel(model)"
# Each has a model, which may be wrapped, and pairs of old and new text.
REFACTORS = {
    "loss by a module": ("gpt2", SET_UP, "criterion = torch.nn.CrossEntropyLoss()", "F.cross_entropy", "criterion"),
    "log_softmax and nll_loss": ("gpt2", LOSS, "F.nll_loss(logits.log_softmax(-1).flatten(0, 1), labels.flatten())"),
    "a tuple for a dict": ("gpt2", "model(inputs).logits", "model(inputs, return_dict=False)[0]"),
    "positions given": ("gpt2", "model(inputs)", "model(inputs, position_ids=torch.arange(64)[None])"),
    "embeddings given": ("gpt2", "model(inputs)", "model(inputs_embeds=model.transformer.wte(inputs))"),
    "weight decay groups": ("gpt2", "AdamW(model.parameters(),", "AdamW([{'params': [p for p in model.parameters() if p.dim() > 1]}, {'params': [p for p in model.parameters() if p.dim() < 2], 'weight_decay': 0}],"),
    "a scheduler": ("llama", SET_UP, "schedule = transformers.get_cosine_schedule_with_warmup(optimizer, 2, 100)", RETURN, "schedule.step()\n        return loss"),
    "head called apart": ("llama", "model(inputs).logits", "model.lm_head(model.model(inputs).last_hidden_state)"),
    "no cache": ("llama", "model(inputs)", "model(inputs, use_cache=False)"),
    "GELU for SiLU": ("llama", "vocab_size=1000", "vocab_size=1000, hidden_act='gelu'"),
    "padded vocabulary": ("llama", "vocab_size=1000", "vocab_size=1024"),
    "fused optimizer": ("llama", "foreach=True", "fused=True"),
    "loss as a masked mean": ("llama", LOSS, "(F.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction='none') * (labels.flatten() >= 0)).sum() / (labels >= 0).sum()"),
    "batch as a dict": ("bert", SET_UP, "batch = {'input_ids': inputs}", "model(inputs)", "model(**{k: v.to(device) for k, v in batch.items()})"),
    "running loss": ("bert", SET_UP, "total = torch.zeros(())", RETURN, "total.add_(loss.detach())\n        return loss"),
    "window of losses": ("bert", SET_UP, "recent = collections.deque(maxlen=100)", RETURN, "recent.append(loss.detach())\n        return loss"),
    "list of detached losses": ("bert", SET_UP, "history = []", RETURN, "history.append(loss.detach())\n        return loss"),
    "debug logging": ("bert", RETURN, "logging.getLogger('train').debug('a batch of %s', inputs.shape)\n        return loss"),
    "profiler ranges": ("bert", "loss.backward()", "with torch.profiler.record_function('backward'):\n            loss.backward()"),
    "accuracy on the device": ("resnet", RETURN, "return loss, (logits.argmax(1) == labels).float().mean()"),
    "label smoothing": ("resnet", "labels.view(-1))", "labels.view(-1), label_smoothing=0.1)"),
    "normalised input": ("resnet", "model(inputs)", "model((inputs - 0.45) / 0.225)"),
    "zero_grad moved": ("resnet", "        optimizer.zero_grad()\n", "", RETURN, "model.zero_grad()\n        return loss"),
    "clipping in two calls": ("resnet", CLIP, "torch.nn.utils.clip_grads_with_norm_(model.parameters(), 1.0, torch.nn.utils.get_total_norm([p.grad for p in model.parameters()]))"),
    "train() in each step": ("mobilenet", "optimizer.zero_grad()", "model.train()\n        optimizer.zero_grad()"),
    "pooling by mean": ("mobilenet", "model(inputs)", "model.classifier(model.features(inputs).mean((2, 3)))"),
    "a scaler that is off": ("vit", SET_UP, "scaler = torch.amp.GradScaler('cpu', enabled=False)", "loss.backward()", "scaler.scale(loss).backward()", "optimizer.step()", "scaler.step(optimizer)"),
    "autocast that is off": ("vit", "logits = model", "logits = torch.autocast('cpu', enabled=False)(model)"),
    "a random flip": ("vit", "model(inputs)", "model(inputs.flip(3) if torch.rand(()) < 0.5 else inputs)"),
    "gradients as bucket views": ("resnet ddp", "Parallel(model)", "Parallel(model, gradient_as_bucket_view=True)"),
    "reshape for view": ("llama ddp", "logits.view(", "logits.reshape("),
    "flatten for view": ("vit inductor", "logits.view(-1, logits.size(-1))", "logits.flatten(0, -2)", "torch.compile(model)", "torch.compile(torch.nn.Sequential(model))"),
    "compiled GELU for SiLU": ("llama inductor", "vocab_size=1000", "vocab_size=1000, hidden_act='gelu'"),
}  # fmt: skip


def source(name: str, kind: str) -> str:
    model, _, wrapper = kind.partition(" ")
    is_text = "transformers" in MODELS[model]
    wrapped = {"ddp": DDP, "inductor": "model = torch.compile(model)"}.get(wrapper, "")
    parts = {
        "NAME": name,
        "OPTIONS": ", ranks=8" if wrapper == "ddp" else "",
        "MODEL": f"{MODELS[model]}, {TOKENS if is_text else IMAGES}\n    {wrapped}",
        "FORWARD": "model(inputs).logits" if is_text else "model(inputs)",
    }
    text = STEP
    for old, new in parts.items():
        text = text.replace(old, new)
    return HEADER + text


def on_a_gpu(text: str, chip: str, full_size: bool) -> str:
    """At full size, the models are GPT-2's, BERT's, ViT-B's and a Llama of that width."""
    changes = {
        "timing=False": f"virtual={chip!r}",
        "    model, inputs, labels =": "    with torch.device(device): model, inputs, labels =",
        "torch.zeros(())": "torch.zeros((), device=device)",
        "arange(64)": f"arange({512 if full_size else 64}, device=device)",
        "('cpu', enabled": "('cuda', enabled",
        **(FULL_SIZE if full_size else {}),
    }
    for old, new in changes.items():
        text = text.replace(old, new)
    return text


def edited(text: str, edits: list[str]) -> str:
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        assert old in text, old
        text = text.replace(old, new)
    return text


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(REFACTORS))
    parser.add_argument("--virtual", metavar="GPU", help="in place of cpu")
    parser.add_argument("--full-size", action="store_true", help="on the virtual GPU")
    given = parser.parse_args()
    chosen = {name: REFACTORS[name] for name in given.names}
    # Importing torch_xla, as transformers would, replaces clip_grad_norm_ with one that waits.
    ENVIRON.update(HF_HUB_OFFLINE="1", **({"USE_TORCH_XLA": "0"} if given.virtual else {}))
    with project() as place:
        for after in (False, True):
            for number, (name, (kind, *edits)) in enumerate(chosen.items()):
                text = edited(source(name, kind), edits * after)
                text = on_a_gpu(text, given.virtual, given.full_size) if given.virtual else text
                place.write(f"workloads/w{number}.py", text)
            found = place.findings() if after else place.torchgate("update")
    assert isinstance(found, list)
    for each in found:
        row(each["workload"], f"{each['status']}: {each['message']}")
    flagged = {each["workload"] for each in found if each["status"] == "regression"}
    row("Flagged", f"{len(flagged)} of {len(chosen)}")
