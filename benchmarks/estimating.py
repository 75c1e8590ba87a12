"""What estimating adds to a check, and how it grows with a step's events."""

import time

from common import ENVIRON, HEADER, cpu_seconds, project, row

from torchgate.estimate import timeline
from torchgate.estimate.events import ALL_STREAMS, Cost, Event, Kind

WORKLOAD = """
import os, transformers
from torchgate.worker.backends.virtual_gpu import VirtualGpu

if os.environ.get("WITHOUT_ESTIMATE"):
    probes = VirtualGpu.probes
    VirtualGpu.probes = lambda *given: [e for e in probes(*given) if e.name != "estimate"]

@workload(virtual="h100")
def train(device):
    with torch.device(device):
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config())
        tokens = torch.randint(1000, (12, 1024))
    optimizer = torch.optim.AdamW(model.parameters())

    def step():
        for _ in range(16):
            with torch.autocast("cuda", torch.bfloat16):
                loss = model(tokens, labels=tokens).loss
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()

    return step
"""
ROUND = (
    Event(Kind.HOST, Cost("Python", 1e-6, cause="python")),
    Event(Kind.HOST, Cost("op", 5e-6)),
    Event(Kind.LAUNCH, Cost("matmul", 2e-5, "compute")),
    Event(Kind.SYNC, Cost("wait", 5e-6, cause="syncs"), stream=ALL_STREAMS),
)


if __name__ == "__main__":
    for count in (10**4, 10**5, 10**6):
        events, start = list(ROUND) * (count // len(ROUND)), time.process_time()
        timeline.estimate([events])
        row(f"{count:,} events", f"{(time.process_time() - start) / count * 1e6:.1f} µs each")
    with project() as scratch:
        scratch.write("workloads/gpt2.py", HEADER + WORKLOAD)
        spent: dict[str, list[float]] = {"": [], "1": []}
        for without in ("", "1") * 2:
            ENVIRON["WITHOUT_ESTIMATE"], before = without, cpu_seconds()
            scratch.torchgate("run", "-o", "snapshot.json")
            spent[without].append(cpu_seconds() - before)
        row("CPU seconds with and without", f"{min(spent['']):.1f}, {min(spent['1']):.1f}")
