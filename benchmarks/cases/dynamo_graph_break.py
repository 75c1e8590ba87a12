"""A call that dynamo cannot trace splits a compiled function in two."""
import logging

import torch


def before(device):
    torch.manual_seed(0)
    w = torch.randn(16, 16).to(device)
    x = torch.randn(8, 16).to(device)
    logger = logging.getLogger("case.dynamo_graph_break")
    def model(h):
        h = torch.tanh(h @ w)
        return torch.relu(h @ w)
    compiled = torch.compile(model, backend="openxla")
    def step():
        return compiled(x)
    return step


def after(device):
    torch.manual_seed(0)
    w = torch.randn(16, 16).to(device)
    x = torch.randn(8, 16).to(device)
    logger = logging.getLogger("case.dynamo_graph_break")
    def model(h):
        h = torch.tanh(h @ w)
        logger.debug("first block done")  # culprit
        return torch.relu(h @ w)
    compiled = torch.compile(model, backend="openxla")
    def step():
        return compiled(x)
    return step
