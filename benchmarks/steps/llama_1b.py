"""The step of NVIDIA/cudnn-frontend's Llama-3.2-1B-Training: eager, in bfloat16, with SGD."""

import itertools

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from torchgate import workload

SIZES = (24, 768), (12, 1024), (6, 2048), (3, 4096), (2, 8192), (1, 16384)


def declare(backend, batch, length):
    @workload(name=f"llama {backend} {length}", virtual="h200", warmup=1, steps=1, phase_budget=0)
    def train(device):
        import transformers
        from transformers.integrations import sdpa_attention

        # The release of that time repeated the keys and values for every backend.
        sdpa_attention.use_gqa_in_sdpa = lambda *_: False
        torch.set_default_device(device)
        torch.set_default_dtype(torch.bfloat16)
        config = transformers.LlamaConfig(128256, 2048, 8192, 16, 32, 8, tie_word_embeddings=True)
        model = transformers.LlamaForCausalLM(config).train()
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
        embedded, target = (
            torch.randn(batch, length, 2048),
            torch.randint(128256, (batch * length,)),
        )
        mask = torch.ones(batch, length, dtype=torch.long)

        def step():
            with sdpa_kernel(getattr(SDPBackend, f"{backend.upper()}_ATTENTION")):
                logits = model(inputs_embeds=embedded, attention_mask=mask).logits
                loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), target)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()

        return step


for backend, sizes in itertools.product(("cudnn", "flash", "efficient"), SIZES):
    declare(backend, *sizes)
