"""A key cache grows by concatenation instead of being written in place."""

import torch


def before(device):
    state = {"keys": torch.zeros(32, 16).to(device), "at": torch.zeros(1, dtype=torch.long).to(device)}
    key = torch.randn(1, 16).to(device)

    def step():
        state["keys"].index_copy_(0, state["at"], key)
        state["at"].add_(1)
        return (state["keys"] @ key.t()).sum()

    return step


def after(device):
    state = {"keys": torch.zeros(32, 16).to(device), "at": torch.zeros(1, dtype=torch.long).to(device)}
    key = torch.randn(1, 16).to(device)

    def step():
        state["keys"] = torch.cat([state["keys"], key])  # culprit
        state["at"].add_(1)
        return (state["keys"] @ key.t()).sum()

    return step
