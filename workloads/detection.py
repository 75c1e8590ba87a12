"""Non-maximum suppression, which falls back to the CPU from outside the aten namespace."""

import torch
import torchvision

from torchgate import workload


@workload(device="xla")
def nms(device):
    corners = torch.rand(64, 2) * 100
    boxes = torch.cat([corners, corners + 20], dim=1).to(device)
    logits = torch.randn(64).to(device)

    def step():
        return torchvision.ops.nms(boxes, logits.sigmoid(), 0.5)

    return step
