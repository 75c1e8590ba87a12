"""Many small workloads in one file, so that one run measures them all."""

import textwrap

HEAD = """
import collections, itertools, numpy, warnings
import torch.distributed as dist
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset
"""


def workloads(project, bodies, common="", options=""):
    """Each body is a set-up, and then after `=>` the step's statements."""
    text = HEAD
    for name, body in bodies.items():
        setup, _, step = textwrap.dedent(body).rpartition("=>")
        inner = textwrap.indent(step.strip(), "    ")
        code = f"{textwrap.dedent(common)}\n{setup.strip()}\ndef step():\n{inner}\nreturn step"
        text += f"@workload(name={name!r}, timing=False, {options})\ndef own(device):\n"
        text += textwrap.indent(code, "    ") + "\n"
    project.workloads(text)


def measured(project, *options):
    project.torchgate("run", "-o", "snapshot.json", *options, expect=0)
    results = project.measured()
    assert {
        name: each["unavailable"] for name, each in results.items() if each["unavailable"]
    } == {}
    return results
