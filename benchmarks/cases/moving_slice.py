"""A window is sliced with a Python offset, which becomes part of the graph."""

import torch


def before(device):
    data = torch.randn(256, 16).to(device)
    rows = torch.arange(8).to(device)
    state = {"i": 0}

    def step():
        state["i"] += 1
        return data.index_select(0, rows.add_(1)).sum()

    return step


def after(device):
    data = torch.randn(256, 16).to(device)
    rows = torch.arange(8).to(device)
    state = {"i": 0}

    def step():
        state["i"] += 1
        return data[state["i"] : state["i"] + 8].sum()  # culprit

    return step
