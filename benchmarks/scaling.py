"""How a profile's cost on a virtual GPU grows with a step's ops, and with the number of steps."""

import sys

from common import HEADER, cpu_seconds, project, row

WORKLOAD = """
@workload(virtual="h100", steps=STEPS)
def step(device):
    x, w = torch.empty(2, 1024, 1024, device=device)
    def run():
        for _ in range(OPS // 2):
            (x @ w).relu()
    return run
"""
# In bfloat16, torch falls back to a convolution that fills its output slice by slice.
CONV3D = """
@workload(virtual="h100")
def step(device):
    size = 2, 16, 16
    model = torch.nn.Conv3d(3, 1152, size, size).to(device, torch.bfloat16)
    patches = torch.empty(576, 3, *size, device=device, dtype=torch.bfloat16)
    return torch.no_grad()(lambda: model(patches))
"""
SIZES = (2, 8), (10_000, 8), (100_000, 8), (10_000, 80)

if __name__ == "__main__":
    sources = {
        f"{ops:,} ops, {steps} steps": WORKLOAD.replace("OPS", str(ops)).replace(
            "STEPS", str(steps)
        )
        for ops, steps in SIZES
    }
    with project() as scratch:
        for label, source in (*sources.items(), ("Conv3d on 576 patches", CONV3D)):
            scratch.write("workloads/suite.py", HEADER + source)
            before = cpu_seconds()
            *_, memory = scratch.capped(8 << 30, sys.executable, "-m", "torchgate", "profile")
            row(label, f"{cpu_seconds() - before:.1f} CPU s | {memory / 2**30:.2f} GiB")
