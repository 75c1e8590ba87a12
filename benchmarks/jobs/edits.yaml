# Edits to the jobs in jobs.yaml, each as [file, old, new]. They are model-labelled.
lightning-hydra-template, DDP:
  harmful:
    a quarter of the batch: [configs/data/mnist.yaml, "batch_size: 128", "batch_size: 32"]
    a blur in the loader: [&data src/data/mnist_datamodule.py, "[transforms.ToTensor(),", "[transforms.GaussianBlur(9), transforms.ToTensor(),"]
    an elastic warp in the loader: [*data, "[transforms.ToTensor(),", "[transforms.ElasticTransform(), transforms.ToTensor(),"]
    a sleep: [&module src/models/mnist_module.py, &loss "        self.train_loss(loss)\n", "        self.train_loss(loss); import time; time.sleep(0.01)\n"]
    an SVD in NumPy: [*module, *loss, "        self.train_loss(loss); import numpy; numpy.linalg.svd(numpy.random.rand(256, 256))\n"]
    more passes from the third epoch:
    - *module
    - *loss
    - |2
              if self.current_epoch >= 2:
                  loss = loss + sum(self.model_step(batch)[0] for _ in range(4))
              self.train_loss(loss)
    more passes after a warm-up:
    - *module
    - *loss
    - |2
              if self.global_step > 500:
                  loss = loss + sum(self.model_step(batch)[0] for _ in range(4))
              self.train_loss(loss)
    a probe when it is due:
    - *module
    - *loss
    - |2
              self.due = getattr(self, "due", 300)
              if self.global_step >= self.due:
                  self.due += 300
                  print(sum(self.net(batch[0]).sum().item() for _ in range(500)))
              self.train_loss(loss)
  harmless:
    twice the batch: [configs/data/mnist.yaml, "batch_size: 128", "batch_size: 256"]
    four workers: [configs/data/mnist.yaml, "num_workers: 0", "num_workers: 4"]
    accumulation: [configs/trainer/default.yaml, "max_epochs: 10", "max_epochs: 10\naccumulate_grad_batches: 2"]
    more epochs: [configs/trainer/default.yaml, "max_epochs: 10", "max_epochs: 30"]
    no shuffling: [*data, "shuffle=True", "shuffle=False"]
    a message at one step:
    - *module
    - *loss
    - |2
              if self.global_step == 1000:
                  print(f"the loss is {loss.item()}")
              self.train_loss(loss)
    a warm-up of the rate:
    - *module
    - *loss
    - |2
              if self.global_step < 200:
                  self.trainer.optimizers[0].param_groups[0]["lr"] = 5e-6 * (self.global_step + 1)
              self.train_loss(loss)
diffusers, text-to-image LoRA:
  harmful:
    a blur in the loader: [&lora train_text_to_image_lora.py, "            transforms.ToTensor(),\n", "            transforms.GaussianBlur(21), transforms.ToTensor(),\n"]
    a slow collate_fn: [*lora, "pixel_values = pixel_values.to(memory_format=torch.contiguous_format).float()", "pixel_values = F.avg_pool2d(pixel_values, 15, 1, 7)"]
    a duplicated batch: [*lora, 'return {"pixel_values": pixel_values, "input_ids": input_ids}', 'return {"pixel_values": pixel_values.repeat(4, 1, 1, 1), "input_ids": input_ids.repeat(4, 1)}']
    noise from NumPy: [*lora, &noise "noise = torch.randn_like(latents)\n", "noise = torch.from_numpy(np.random.randn(256, *latents.shape).sum(0) / 16).to(latents)\n"]
    a second pass after a warm-up:
    - *lora
    - &backward "                accelerator.backward(loss)\n"
    - |2
                      if global_step >= 1000:
                          loss = loss + unet(latents, timesteps, encoder_hidden_states)[0].float().square().mean()
                      accelerator.backward(loss)
    all layers train from the fourth epoch:
    - *lora
    - "        unet.train()\n"
    - |2
              if epoch == 3:
                  unet.requires_grad_(True)
              unet.train()
    a resolution that grows: [*lora, "latents = latents * vae.config.scaling_factor", "latents = F.interpolate(latents, scale_factor=1 + global_step // 5000) * vae.config.scaling_factor"]
    samples every minute:
    - *lora
    - &progress "            progress_bar.set_postfix(**logs)\n"
    - |2
                  import time
                  last_drawn = time.time() if global_step == 1 else last_drawn
                  if time.time() - last_drawn > 60:
                      with torch.no_grad(), accelerator.autocast():
                          [unet(latents.repeat(8, 1, 1, 1), 1, encoder_hidden_states.repeat(8, 1, 1)) for _ in range(100)]
                      last_drawn = time.time()
                  progress_bar.set_postfix(**logs)
  harmless:
    four times the batch: [*lora, "batch_size=args.train_batch_size,", "batch_size=4 * args.train_batch_size,"]
    four workers: [*lora, "num_workers=args.dataloader_num_workers,", "num_workers=4,"]
    another seed: [*lora, "set_seed(args.seed)", "set_seed(args.seed + 1)"]
    a centre crop: [*lora, "if args.center_crop else", "if not args.center_crop else"]
    a noise offset after a warm-up: [*lora, "if args.noise_offset:", "if global_step > 2000:"]
    a log line every ten seconds:
    - *lora
    - *progress
    - |2
                  import time
                  last_logged = time.time() if global_step == 1 else last_logged
                  if time.time() - last_logged > 10:
                      print(global_step, loss.item())
                      last_logged = time.time()
                  progress_bar.set_postfix(**logs)
TRL, LoRA on Llama 8B:
  harmful:
    a batch of one: [sft.yaml, "per_device_train_batch_size: 4", "per_device_train_batch_size: 1"]
    longer padding: [sft.yaml, &last "attn_implementation: sdpa\n", "pad_to_multiple_of: 2048\nattn_implementation: sdpa\n"]
  harmless:
    twice the batch: [sft.yaml, "per_device_train_batch_size: 4", "per_device_train_batch_size: 8"]
    accumulation: [sft.yaml, *last, "gradient_accumulation_steps: 2\nattn_implementation: sdpa\n"]
    another seed: [sft.yaml, *last, "seed: 7\nattn_implementation: sdpa\n"]
    two workers: [sft.yaml, *last, "dataloader_num_workers: 2\nattn_implementation: sdpa\n"]
    a limit on the steps: [sft.yaml, *last, "max_steps: 300\nattn_implementation: sdpa\n"]
ultralytics:
  harmful:
    no workers: [train.yaml, "plots: false", "workers: 0\nplots: false"]
    a batch of four: [train.yaml, "plots: false", "batch: 4\nplots: false"]
  harmless:
    twice the batch: [train.yaml, "plots: false", "batch: 32\nplots: false"]
    another seed: [train.yaml, "plots: false", "seed: 7\nplots: false"]
