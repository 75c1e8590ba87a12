# As in jobs.yaml. `by_hand` has the edits that `profile --try-fixes` printed, as [file, old, new].
GPT-2 in float32:
  prepare: nothing
  line: train.py
  files:
    train.py: |
      import torch, transformers
      model = transformers.GPT2LMHeadModel(transformers.GPT2Config()).cuda()
      optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)
      for x in torch.utils.data.DataLoader(torch.randint(50257, (4096, 1024)), batch_size=8):
          x = x.to("cuda")
          model(x, labels=x).loss.backward()
          optimizer.step()
          optimizer.zero_grad()
nanoGPT, Shakespeare:
  checkout: [karpathy/nanoGPT, 3adf61e]
  prepare: nanogpt
  line: train.py config/train_shakespeare_char.py --compile=False --eval_iters=20
  by_hand: [[train.py, "# training loop", "model.compile()"]]
MiniMind:
  checkout: [jingyaogong/minimind, d65ef2c]
  paths: [dataset, model, trainer]
  prepare: minimind
  line: bash train.sh
  files:
    train.sh: |
      cd trainer && python train_pretrain.py --accumulation_steps 1
  by_hand:
    - [trainer/train_pretrain.py, "lr=args.learning_rate)", "lr=args.learning_rate, fused=True); model.compile()"]
lightning-hydra-template:
  checkout: [ashleve/lightning-hydra-template, bddbc24]
  prepare: mnist
  line: src/train.py trainer=gpu
  by_hand:
    - [src/models/mnist_module.py, "model.parameters())", "model.parameters(), fused=True)"]
    - [src/data/mnist_datamodule.py, "=self.hparams.num_workers", "=5"]
PyTorch's DCGAN example:
  checkout: [pytorch/examples, 77f55b9, dcgan]
  prepare: nothing
  line: main.py --dataset fake --accel
  by_hand:
    - [main.py, "(opt.beta1, 0.999))", "(opt.beta1, 0.999), fused=True)"]
    - [main.py, "num_workers=int(opt.workers)", "num_workers=22"]
    - [main.py, "# setup optimizer", "netD.to(memory_format=torch.channels_last); netG.to(memory_format=torch.channels_last)"]
