"""What is slow today, with nothing to compare with."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Annotated

from torchgate.model.fields import Amount, Count, Version, doc
from torchgate.model.report import Finding, Throughput
from torchgate.model.snapshot import Location, Phase, Stage
from torchgate.model.units import Unit

PROFILE_VERSION = 1


@dataclass(frozen=True)
class LineShare:
    at: Location
    amount: Amount
    inside: Annotated[tuple[LineShare, ...], doc("The library's lines under it.")] = ()


@dataclass(frozen=True)
class ModuleShare:
    module: Annotated[str, doc("Its path, with * for a layer's number, and its class.")]
    amount: Annotated[Amount, doc("Without the modules inside it.")]


@dataclass(frozen=True)
class Ranking:
    """The lines and the modules that have the most of one cost, largest first."""

    metric: str
    label: str
    unit: Unit
    total: Annotated[Amount, doc("For one step.")]
    lines: tuple[LineShare, ...]
    modules: tuple[ModuleShare, ...]


@dataclass(frozen=True)
class StepEstimate:
    """Seconds for one step on a virtual chip."""

    step_time: Amount
    device_time: Amount
    host_time: Amount
    bounds: Annotated[dict[str, Amount], doc("The step by what limits it, largest first.")]
    utilisation: Annotated[Amount | None, doc("Its FLOPs as a share of the chip's in bfloat16.")]
    unmodelled: Annotated[Amount, doc("The share of the device's time that has no price.")]
    bases: Annotated[dict[str, Amount], doc("The device's time by what its prices rest on.")] = (
        field(default_factory=dict)
    )
    range: Annotated[tuple[Amount, ...], doc("The least and the most that tests make likely.")] = ()


@dataclass(frozen=True)
class Breakdown:
    workload: str
    target: str
    steps: Count
    costs: tuple[Ranking, ...]
    memory: Annotated[tuple[Amount, ...], doc("Bytes in use, at even intervals of one step.")] = ()
    seconds: Annotated[Amount | None, doc("The median step, if it was timed.")] = None
    loop: Annotated[Location | None, doc("The loop of a script that was measured.")] = None
    kernels: Annotated[Amount | None, doc("In one step on a virtual chip.")] = None
    device_memory: Annotated[Amount | None, doc("Peak allocated bytes on a virtual chip.")] = None
    capacity: Annotated[Amount | None, doc("That chip's memory.")] = None
    estimate: StepEstimate | None = None
    phases: tuple[Phase, ...] = ()
    step: Annotated[dict[str, Amount], doc("An ordinary step, under the phases' figure names.")] = (
        field(default_factory=dict)
    )
    stages: tuple[Stage, ...] = ()
    throughput: Throughput | None = None
    input_time: Annotated[Amount | None, doc("Measured seconds that a step's input needs.")] = None
    start_time: Annotated[Amount | None, doc("Seconds until the steady steps, at least.")] = None
    in_vain: Annotated[tuple[str, ...], doc("The fixes that were tried and did not help.")] = ()


@dataclass(frozen=True)
class Profile:
    version: Version
    findings: Annotated[tuple[Finding, ...], doc("Worst first.")]
    workloads: tuple[Breakdown, ...] = ()
    commit: str = ""

    @property
    def complete(self) -> bool:
        return all(each.status != "error" for each in self.findings)
