# Projects that were not looked at while torchgate was written. The format is that of jobs.yaml.
LLaMA-Factory, LoRA:
  python: other
  prepare: factory
  line: llamafactory-cli train sft.yaml
  files:
    sft.yaml: |
      {model_name_or_path: llama-8b, stage: sft, do_train: true, finetuning_type: lora, lora_rank: 8,
       lora_target: all, dataset: own, template: default, cutoff_len: 2048, output_dir: out, report_to: none,
       per_device_train_batch_size: 1, gradient_accumulation_steps: 8, bf16: true, logging_steps: 10, save_steps: 500}
OpenCLIP:
  python: other
  prepare: captions
  line: >-
    python -m open_clip_train.main --train-data data/train.csv --csv-img-key filepath --csv-caption-key title
    --warmup 10000 --batch-size=128 --lr=1e-3 --wd=0.1 --epochs=30 --workers=8 --model RN50
DiT:
  python: other
  checkout: [facebookresearch/DiT, ed81ce2]
  prepare: classes
  line: torchrun --nnodes=1 --nproc_per_node=8 train.py --model DiT-XL/2 --data-path data/train
MiniMind:
  python: old
  checkout: [jingyaogong/minimind, d65ef2c]
  paths: [dataset, model, trainer]
  prepare: minimind
  ignored: ["*.jsonl"]
  line: bash train.sh
  files:
    train.sh: |
      cd trainer && python train_pretrain.py
vLLM, offline generate:
  python: vllm
  prepare: llama
  options: [--step, "serve:answer", --warmup, "1", --steps, "2"]
  line: python serve.py
  files:
    serve.py: |
      from vllm import LLM, SamplingParams

      def answer(llm):
          return llm.generate(["Hello, my name is", "The future of AI is"], SamplingParams(max_tokens=16))

      if __name__ == "__main__":
          llm = LLM(model="llama-8b")
          for _ in range(4):
              answer(llm)
