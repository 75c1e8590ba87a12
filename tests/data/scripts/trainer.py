import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

config = GPT2Config(vocab_size=64, n_positions=16, n_embd=16, n_layer=1, n_head=2)
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(64, (512, 16))]
arguments = TrainingArguments(
    "checkpoints",
    per_device_train_batch_size=2,
    gradient_accumulation_steps=2,
    logging_steps=2,
    eval_strategy="steps",
    eval_steps=3,
    save_steps=3,
    optim="adamw_torch",
    report_to=[],
)
trainer = Trainer(GPT2LMHeadModel(config), arguments, train_dataset=rows, eval_dataset=rows[:4])
trainer.train()
