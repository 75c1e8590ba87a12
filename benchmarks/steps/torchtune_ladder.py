"""The rows of torchtune's README from packing on: Llama 3.2 3B on an A100, one change at a time.

The model, the losses and the techniques are torchtune 0.6's, put together as its recipes do.
"""

import contextlib

import torch

from torchgate import workload

ROWS = (
    *("packed", "compile", "chunked", "checkpointing", "optimizer_in_backward"),
    *("offloading", "8_bit", "lora", "qlora"),
)
# About the mean tokens of one of Alpaca's examples, and a divisor of the sequence.
DOCUMENT, LENGTH = 256, 4096


def build(row):
    from torchtune.models import llama3_2
    from torchtune.modules import peft

    if "lora" not in row:
        return llama3_2.llama3_2_3b()
    adapted = ["q_proj", "v_proj", "output_proj"]
    model = getattr(llama3_2, f"{row}_llama3_2_3b")(adapted, True, lora_rank=64, lora_alpha=128)
    peft.set_trainable_params(model, peft.get_adapter_params(model))
    return model


def optimizer_for(row, parameters):
    if row != "8_bit":
        return torch.optim.AdamW(parameters, fused=True)
    import bitsandbytes

    return bitsandbytes.optim.PagedAdamW8bit(parameters)


def declare(row, done):
    @workload(
        name=f"torchtune {row}", virtual="a100", warmup=2, steps=1, phase_budget=0, timeout=900
    )
    def train(device):
        from torchtune import modules, training
        from torchtune.modules.attention_utils import packed_block_causal_mask

        with training.set_default_dtype(torch.bfloat16), torch.device(device):
            model = build(row)
        chunked = modules.loss.CEWithChunkedOutputLoss() if "chunked" in done else None
        criterion = chunked or torch.nn.CrossEntropyLoss()
        model.set_num_output_chunks(8 if chunked else 0)
        if "compile" in done:
            training.compile_model(model, verbose=False)
            criterion = training.compile_loss(criterion, verbose=False) if chunked else criterion
        if "checkpointing" in done:
            training.set_activation_checkpointing(model, {modules.TransformerSelfAttentionLayer})
        offloading = contextlib.nullcontext()
        if "offloading" in done:
            offloading = training.get_act_offloading_ctx_manager(model, True)
        trained, optimizer = [each for each in model.parameters() if each.requires_grad], None
        if "optimizer_in_backward" in done and "lora" not in row:
            own = {each: optimizer_for(row, [each]) for each in trained}
            training.register_optim_in_bwd_hooks(model, own)
        else:
            optimizer = optimizer_for(row, trained)
        tokens = torch.randint(128256, (2, LENGTH), device=device)
        positions = (torch.arange(LENGTH, device=device) % DOCUMENT).repeat(2, 1)
        lengths = [torch.full((LENGTH // DOCUMENT,), DOCUMENT)] * 2

        def step():
            mask = packed_block_causal_mask(lengths).to(device)
            with offloading:
                logits = model(tokens, mask=mask, input_pos=positions)
            if chunked:
                loss = criterion(logits, tokens)
            else:
                loss = criterion(logits.flatten(0, 1), tokens.flatten())
            del logits
            loss.backward()
            if optimizer:
                optimizer.step()
                optimizer.zero_grad()
            return loss.item()

        return step


for number, row in enumerate(ROWS):
    declare(row, ROWS[: number + 1])
