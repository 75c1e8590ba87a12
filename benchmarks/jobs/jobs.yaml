# Each job: the Python that it needs, its launch line, and two edits as [file, old, new].
# `checkout` names a repository and a commit, and `files` are what the team would write itself.
# USE_HUB_KERNELS=NO keeps transformers from fetching kernels, since the benchmark has no network.
TRL, LoRA on Llama 8B:
  python: new
  prepare: llama
  line: USE_HUB_KERNELS=NO trl sft --config sft.yaml
  files:
    sft.yaml: &sft |
      model_name_or_path: llama-8b
      dataset_name: data
      output_dir: out
      report_to: none
      dtype: bfloat16
      use_peft: true
      per_device_train_batch_size: 4
      learning_rate: 2.0e-4
      attn_implementation: sdpa
  harmful: &eager [sft.yaml, "attn_implementation: sdpa", "attn_implementation: eager"]
  harmless: &rate [sft.yaml, "2.0e-4", "1.0e-4"]
TRL, QLoRA with Liger and a paged optimizer:
  python: new
  prepare: llama
  line: USE_HUB_KERNELS=NO trl sft --config sft.yaml --load_in_4bit --use_liger_kernel --optim paged_adamw_8bit
  files: {sft.yaml: *sft}
  harmful: *eager
  harmless: *rate
Trainer, DeepSpeed ZeRO-3:
  python: new
  prepare: llama
  line: >-
    USE_HUB_KERNELS=NO deepspeed --num_gpus 8 trainer.py --deepspeed zero3.json --output_dir out --bf16
    --per_device_train_batch_size 2 --report_to none
  files:
    zero3.json: |
      {"bf16": {"enabled": "auto"}, "zero_optimization": {"stage": 3, "overlap_comm": true},
       "train_micro_batch_size_per_gpu": "auto", "gradient_accumulation_steps": "auto", "gradient_clipping": "auto"}
  harmful: &twice [trainer.py, "return loss", "return loss + model(**inputs).loss.detach() * 0"]
  harmless: &renamed [trainer.py, "(rows):", "(rows, /):"]
torchtune, LoRA:
  python: old
  prepare: torchtune
  line: tune run lora_finetune_single_device --config lora.yaml
  files:
    lora.yaml: |
      output_dir: out
      model: {_component_: torchtune.models.llama3_1.lora_llama3_1_8b, lora_attn_modules: [q_proj, v_proj, output_proj], apply_lora_to_mlp: true, lora_rank: 8, lora_alpha: 16}
      tokenizer: {_component_: torchtune.models.llama3.llama3_tokenizer, path: llama-8b/tokenizer.model}
      checkpointer:
        _component_: torchtune.training.FullModelHFCheckpointer
        checkpoint_dir: llama-8b
        checkpoint_files: {filename_format: "model-{}-of-{}.safetensors", max_filename: "00004"}
        output_dir: out
        model_type: LLAMA3
      resume_from_checkpoint: false
      dataset: {_component_: torchtune.datasets.alpaca_cleaned_dataset, source: json, data_files: data/alpaca.jsonl}
      seed: 1
      shuffle: true
      batch_size: 2
      optimizer: {_component_: torch.optim.AdamW, fused: true, lr: 3.0e-4}
      lr_scheduler: {_component_: torchtune.training.lr_schedulers.get_cosine_schedule_with_warmup, num_warmup_steps: 100}
      loss: {_component_: torchtune.modules.loss.CEWithChunkedOutputLoss}
      epochs: 1
      max_steps_per_epoch: null
      gradient_accumulation_steps: 8
      compile: false
      metric_logger: {_component_: torchtune.training.metric_logging.DiskLogger, log_dir: out/logs}
      device: cuda
      dtype: bf16
      enable_activation_checkpointing: true
  harmful: [lora.yaml, "dtype: bf16", "dtype: fp32"]
  harmless: [lora.yaml, "3.0e-4", "1.0e-4"]
nanochat:
  python: old
  checkout: [karpathy/nanochat, 92d63d4]
  prepare: nanochat
  ignored: [cache/base_data_climbmix/]
  line: >-
    NANOCHAT_BASE_DIR=cache OMP_NUM_THREADS=1 torchrun --standalone --nproc_per_node=8 -m scripts.base_train --
    --depth=12 --model-tag=d12 --core-metric-every=999999 --sample-every=-1 --save-every=-1
  harmful: [nanochat/gpt.py, "x = self.c_fc(x)", "x = self.c_fc(x) + self.c_fc(x.flip(1))"]
  harmless: [nanochat/gpt.py, "F.relu(x).square()", "F.relu(x) ** 2"]
litgpt, pretraining:
  python: old
  prepare: litgpt
  line: litgpt pretrain --config pretrain.yaml
  files:
    pretrain.yaml: |
      model_name: pythia-160m
      tokenizer_dir: tokenizer
      logger_name: csv
      precision: bf16-mixed
      data: {class_path: litgpt.data.TextFiles, init_args: {train_data_path: data}}
      train: {max_tokens: 100000000, global_batch_size: 16, micro_batch_size: 4, lr_warmup_steps: 200, max_norm: 1.0}
  harmful: [pretrain.yaml, bf16-mixed, 32-true]
  harmless: [pretrain.yaml, "steps: 200", "steps: 300"]
lightning-hydra-template, DDP:
  python: new
  checkout: [ashleve/lightning-hydra-template, bddbc24]
  prepare: mnist
  line: python src/train.py trainer=ddp
  harmful: [src/models/mnist_module.py, "        self.train_loss(loss)", "        self.train_loss(loss); print([p.norm().item() for p in self.parameters()])"]
  harmless: [configs/model/mnist.yaml, "lr: 0.001", "lr: 0.002"]
diffusers, text-to-image LoRA:
  python: new
  checkout: [huggingface/diffusers, v0.40.0, examples/text_to_image]
  prepare: diffusion
  line: >-
    accelerate launch --mixed_precision=fp16 train_text_to_image_lora.py --pretrained_model_name_or_path=sd
    --train_data_dir=data --caption_column=text --resolution=512 --random_flip --train_batch_size=1
    --num_train_epochs=100 --checkpointing_steps=5000 --learning_rate=1e-04 --seed=42 --output_dir=out
    --mixed_precision=fp16
  harmful: [train_text_to_image_lora.py, "latents = latents * vae.config.scaling_factor", "latents = vae.encode(vae.decode(latents).sample).latent_dist.mode()"]
  harmless: [train_text_to_image_lora.py, "noise = torch.randn_like(latents)", "noise = torch.randn(latents.shape, dtype=latents.dtype, device=latents.device)"]
ultralytics:
  python: new
  prepare: yolo
  ignored: ["*.pt"]
  line: yolo detect train cfg=train.yaml data=data.yaml model=yolo11m.pt epochs=100 imgsz=640
  files:
    data.yaml: "{train: data/images/train, val: data/images/val, names: [car, bus, bike]}"
    train.yaml: |
      amp: true
      plots: false
      lr0: 0.01
  harmful: [train.yaml, "amp: true", "amp: false"]
  harmless: [train.yaml, "0.01", "0.02"]
gpt-fast:
  python: old
  checkout: [pytorch-labs/gpt-fast, HEAD]
  prepare: gpt_fast
  ignored: ["!/checkpoints/", "*.pth"]
  options: [--step, "generate:generate", --warmup, "1", --steps, "2"]
  line: python generate.py --compile --checkpoint_path checkpoints/7B/model.pth --prompt "Hello, my name is"
  harmful: [generate.py, "        input_pos += 1", "        input_pos += 1; next_token.item()"]
  harmless: [generate.py, "new_tokens, new_probs = [], []", "new_probs, new_tokens = [], []"]
torchtitan, pipeline stages:
  python: old
  checkout: [pytorch/torchtitan, v0.2.0]
  paths: [torchtitan, assets, run_train.sh, tests/assets/tokenizer]
  prepare: torchtitan
  line: >-
    CONFIG_FILE=./torchtitan/models/llama3/train_configs/llama3_8b.toml ./run_train.sh
    --parallelism.pipeline_parallel_degree 2 --training.local_batch_size 2
    --model.hf_assets_path tests/assets/tokenizer --training.dataset c4_test --training.dataset_path data
  harmful: [torchtitan/models/llama3/model/model.py, "F.silu(self.w1(x)) * self.w3(x)", "F.silu(self.w1(x)) * self.w3(x) + self.w3(x)"]
  harmless: [torchtitan/models/llama3/model/model.py, "F.silu(self.w1(x)) * self.w3(x)", "self.w3(x) * F.silu(self.w1(x))"]
# With JAX installed, torch_xla 2.9 imports torchax, after which pinning fails without torchgate too.
Trainer, FSDPv2 on a TPU:
  python: old
  chip: v6e-16
  prepare: llama
  line: >-
    XLA_USE_SPMD=1 python trainer.py --fsdp full_shard --fsdp_config fsdp.json --output_dir out --optim adafactor
    --per_device_train_batch_size 16 --dataloader_drop_last --dataloader_pin_memory false --report_to none
  files:
    fsdp.json: |
      {"fsdp_transformer_layer_cls_to_wrap": ["LlamaDecoderLayer"], "xla": true, "xla_fsdp_v2": true, "xla_fsdp_grad_ckpt": true}
  harmful: *twice
  harmless: *renamed
