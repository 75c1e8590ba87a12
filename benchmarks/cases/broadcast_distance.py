"""Pairwise distances are spelled as a broadcast difference that is then sorted."""

import torch


def before(device):
    a = torch.randn(64, 32).to(device)

    def step():
        gram = a @ a.t()
        return (gram.diag()[:, None] - 2 * gram).sort().values[:, :4]

    return step


def after(device):
    a = torch.randn(64, 32).to(device)

    def step():
        gaps = (a[:, None] - a).abs().sort().values  # culprit
        return gaps.sum(-1).sort().values[:, :4]

    return step
