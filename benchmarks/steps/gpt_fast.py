"""One token of gpt-fast's Llama 2 7B, compiled, in the middle of its 200."""

import torch

from torchgate import workload

PROMPT, NEW = 6, 200


def declare(precision):
    options = {"virtual": "a100-330", "warmup": 4, "steps": 1, "phase_budget": 0, "timeout": 900}

    @workload(name=f"gpt-fast {precision}", **options)
    def decode(device):
        import generate
        import quantize
        from model import Transformer

        with torch.device("meta"):
            model = Transformer.from_name("Llama-2-7b-chat-hf")
            if precision == "int8":
                model = quantize.WeightOnlyInt8QuantHandler(model).convert_for_runtime()
            elif precision == "int4":
                model = quantize.WeightOnlyInt4QuantHandler(model, 32).convert_for_runtime()
        model = model.to(torch.bfloat16).to_empty(device=device).eval()
        with torch.device(device):
            model.setup_caches(1, PROMPT + NEW)
            token = torch.ones(1, 1, dtype=torch.int)
            position = torch.tensor([PROMPT + NEW // 2], dtype=torch.int)
        length = model.max_seq_length
        mask = generate.create_block_mask(generate.causal_mask, 1, 1, length, length, device=device)
        run = torch.compile(generate.decode_one_token, mode="reduce-overhead", fullgraph=True)

        @torch.no_grad()
        def step():
            return [
                e.clone() for e in run(model, token, position, mask, temperature=0.8, top_k=200)
            ]

        return step


for precision in ("bfloat16", "int8", "int4"):
    declare(precision)
