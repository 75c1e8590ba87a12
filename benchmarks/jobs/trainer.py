"""Fine-tunes with Hugging Face's Trainer, which takes its settings from the command line."""

import datasets
import transformers

(arguments,) = transformers.HfArgumentParser(
    transformers.TrainingArguments
).parse_args_into_dataclasses()
tokenizer = transformers.AutoTokenizer.from_pretrained("llama-8b")
model = transformers.AutoModelForCausalLM.from_pretrained("llama-8b", dtype="bfloat16")
model.config.use_cache = False


def tokenize(rows):
    tokens = tokenizer(rows["text"], max_length=1024, truncation=True, padding="max_length")
    return {"input_ids": tokens["input_ids"], "labels": tokens["input_ids"]}


data = datasets.load_dataset("json", data_files="data/train.jsonl")["train"].map(
    tokenize, batched=True
)


class Trainer(transformers.Trainer):
    def compute_loss(self, model, inputs, **options):
        loss = super().compute_loss(model, inputs, **options)
        return loss


Trainer(model, arguments, train_dataset=data).train()
