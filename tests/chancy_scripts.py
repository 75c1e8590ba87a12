"""Ordinary scripts whose work depends on threads, processes, entropy or the clock."""

import textwrap

HEAD = """
import os, queue, random, sys, threading, time
import numpy as np, torch
from torch.utils.data import DataLoader, TensorDataset
device = sys.argv[1]
width = 1024 if device == "cuda" else 32
model = torch.nn.Linear(width, width, device=device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
def train(x):
    optimizer.zero_grad()
    loss = model(x.to(device, non_blocking=True)).square().mean()
    loss.backward()
    optimizer.step()
    return loss
"""
# Each has its device and its loop.
SCRIPTS = {
    "pinned_loader": (
        "cuda",
        """
        data = TensorDataset(torch.randn(4096, width))
        for (x,) in DataLoader(data, 64, num_workers=2, pin_memory=True):
            train(x)
        """,
    ),
    "ddp": (
        "cuda",
        """
        torch.distributed.init_process_group("nccl")
        layers = torch.nn.Sequential(model, torch.nn.Linear(width, 8 * width, device=device))
        model = torch.nn.parallel.DistributedDataParallel(layers)
        data = TensorDataset(torch.randn(4096, width))
        for (x,) in DataLoader(data, 64, num_workers=2, pin_memory=True):
            train(x)
            threading.Event().wait(random.SystemRandom().uniform(0.001, 0.05))
        """,
    ),
    "uneven_workers": (
        "cuda",
        """
        def collate(rows):
            time.sleep(random.random() / 100)
            return torch.randn(int(np.random.default_rng().integers(32, 64)), width)
        for x in DataLoader(range(64), num_workers=3, collate_fn=collate):
            train(x)
        """,
    ),
    "cpu_loader": (
        "cpu",
        """
        for (x,) in DataLoader(TensorDataset(torch.randn(512, width)), 8, True, num_workers=2):
            train(x)
        """,
    ),
    "prefetch_thread": (
        "cuda",
        """
        batches = queue.Queue(4)
        def fill():
            while True:
                batches.put(torch.randn(64, width).mul(2).to(device))
        threading.Thread(target=fill, daemon=True).start()
        for _ in range(64):
            train(batches.get())
        """,
    ),
    "thread_over_loader": (
        "cuda",
        """
        batches = queue.Queue(2)
        def fill():
            for (x,) in DataLoader(TensorDataset(torch.randn(4096, width)), 64, num_workers=2):
                time.sleep(0.002)
                batches.put(x.to(device).mul(2))
        threading.Thread(target=fill, daemon=True).start()
        for _ in range(64):
            train(batches.get())
        """,
    ),
    "executor": (
        "cpu",
        """
        from concurrent.futures import ThreadPoolExecutor
        pool, load = ThreadPoolExecutor(1), lambda: torch.randn(64, width).tanh()
        ahead = pool.submit(load)
        for _ in range(64):
            x, ahead = ahead.result(), pool.submit(load)
            train(x)
        """,
    ),
    "unseeded_numpy": (
        "cuda",
        """
        rng, legacy = np.random.default_rng(), np.random.RandomState()
        for _ in range(64):
            train(torch.randn(int(rng.integers(256, 2048)) + legacy.randint(64), width))
        """,
    ),
    "unseeded_python": (
        "cpu",
        """
        torch.seed()
        random.seed()
        own, timed = random.Random(), random.Random(time.time())
        for _ in range(64):
            parts = own.randrange(64), timed.randrange(64), random.randrange(64), os.urandom(1)[0]
            train(torch.randn(sum(parts) + int(torch.randint(1, 64, ())), width))
        """,
    ),
    "progress_bar": (
        "cuda",
        """
        from tqdm import tqdm
        for step in (bar := tqdm(range(64), mininterval=0.002)):
            train(torch.randn(64, width))
            bar.set_postfix(step=step, refresh=False)
        """,
    ),
    "logger_thread": (
        "cuda",
        """
        losses = queue.Queue()
        def log():
            while True:
                print(losses.get().item())
        threading.Thread(target=log, daemon=True).start()
        for _ in range(64):
            losses.put(train(torch.randn(64, width)).detach())
        """,
    ),
}


def files(copies=("",)):
    """A project that declares each script once for each of `copies`."""
    lines = ["import torchgate"]
    for name, (device, _) in SCRIPTS.items():
        where = "virtual='h100'" if device == "cuda" else "timing=False"
        where += ", ranks=4" * (name == "ddp")
        lines += (
            f"torchgate.script('{name}.py {device}', name='{name}{n}', {where})" for n in copies
        )
    scripts = {f"{name}.py": HEAD + textwrap.dedent(body) for name, (_, body) in SCRIPTS.items()}
    return scripts | {"workloads/suite.py": "\n".join(lines)}
