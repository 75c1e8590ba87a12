"""How baselines and policies are laid out in their files, where people may type into them."""

from __future__ import annotations

from typing import Annotated, TypedDict, get_type_hints

from torchgate.estimate.gpu.kernels import Precision
from torchgate.model.baseline import Acceptance, Baseline, InputCost, StoredPhases
from torchgate.model.fields import (
    Amount,
    PositiveAmount,
    Severity,
    SignedAmount,
    Version,
    doc,
    limits,
)

# Another YAML reader takes a bare 3.11 for a number.
Scalar = str | float
Time = Annotated[Scalar, doc("A time such as 2.19 us. A bare number is in seconds.")]
Digits = Annotated[int | str, limits(pattern="^[0-9]{1,9}$")]
Patterns = list[str] | str


class _Build(TypedDict):
    machine: str
    python: Scalar
    torch: Scalar


class _Median(_Build):
    median: Time


class TimingEntry(_Median, total=False):
    iqr: Time
    low: Annotated[Scalar, doc("The 5th percentile, as a share of the median.")]
    reference: Time
    waiting: Annotated[Scalar, doc("The share of the time that went to waiting for a core.")]


class _Total(_Build):
    total: PositiveAmount


class InstructionsEntry(_Total, total=False):
    functions: dict[str, SignedAmount]


class RecordedWith(TypedDict, total=False):
    """The device, and package versions."""

    devices: Digits


class _Versioned(TypedDict):
    version: Version


class _OtherForms(_Versioned, total=False):
    recorded_with: RecordedWith | dict[str, Scalar]
    ranks: Annotated[
        dict[Digits, dict[str, Amount]], doc("Figures in which a rank is below the worst one.")
    ]
    code: Annotated[list[str], doc("FILE, then a digest of its lines. Not judged.")]
    timeline: Annotated[
        list[Annotated[str, limits(pattern=r"^.{1,40} [0-9]{1,200}$")]],
        doc("A track, then how busy it is through the step. Not judged."),
    ]
    phases: Annotated[StoredPhases, doc("Periodic work. Without this key, none is judged.")]
    input: Annotated[InputCost, doc("The host's own work. Without this key, it is not judged.")]
    graphs: list[Scalar]
    sites: Annotated[list[str], doc("FILE:FUNCTION OP, then any KEY=VALUE.")]
    timing: Annotated[list[TimingEntry], doc("One entry for each machine class and build.")]
    instructions: list[InstructionsEntry]
    accepted: Acceptance | list[Acceptance]


# The fields that a baseline's file holds as they are. Its folder gives the target.
PLAIN_FIELDS = {
    name: hint
    for name, hint in get_type_hints(Baseline, include_extras=True).items()
    if name not in (*_OtherForms.__annotations__, "target", "device", "devices", "packages")
}
_Plain = TypedDict("_Plain", PLAIN_FIELDS, total=False)  # type: ignore[misc]


class BaselineFile(_Plain, _OtherForms):
    pass


ExpectationEntry = TypedDict(
    "ExpectationEntry",
    {
        "changed": Annotated[str, doc("Some counter that matches this expression changes.")],
        "unchanged": Annotated[str, doc("No counter that matches changes.")],
        "counters": Annotated[str, doc("Each counter that matches changes by at_most or less.")],
        "at_most": Amount,
        "except": Patterns,
    },
    total=False,
)


class SettingsEntry(TypedDict, total=False):
    tolerances: Annotated[
        dict[str, Scalar], doc("By figure, rule or counter: 10%, 2, 64 KiB or 50 ns.")
    ]
    severities: Annotated[dict[str, Severity], doc("By figure, rule or counter.")]
    allow_fallbacks: Annotated[Patterns, doc("Ops, or globs of ops, that may fall back.")]
    expect: list[ExpectationEntry]


class ChipEntry(TypedDict, total=False):
    like: Annotated[str, doc("The listed chip that gives what is not set here.")]
    label: Annotated[str, doc("The device's name, as torch reports it."), limits(maxLength=100)]
    capability: Annotated[Scalar, doc("CUDA's compute capability, such as 8.9.")]
    multiprocessors: Annotated[int, limits(minimum=1, maximum=10_000)]
    memory: Annotated[str, doc("Such as 94 GiB.")]
    cache: Annotated[str, doc("The L2 cache, such as 50 MiB.")]
    bandwidth: Annotated[str, doc("Of its memory, such as 2.4 TB/s.")]
    flops: Annotated[str, doc("In bfloat16, such as 835 TFLOPS. Other precisions scale with it.")]
    tf32: Annotated[str, doc("Such as 400 TFLOPS.")]
    float8: Annotated[str, doc("Such as 1600 TFLOPS.")]
    int8: Annotated[str, doc("Such as 1600 TOPS.")]
    float4: Annotated[str, doc("Such as 9000 TFLOPS.")]
    float32: Annotated[str, doc("Such as 60 TFLOPS.")]
    float64: Annotated[str, doc("Such as 30 TFLOPS.")]
    context: Annotated[str, doc("The memory that CUDA's context takes, such as 500 MiB.")]
    power: Annotated[Scalar, doc("Its power limit, such as 500 W.")]
    price: Annotated[Scalar, doc("Of one chip for an hour, in any currency. Only `sweep` uses it.")]
    linked: Annotated[int, doc("GPUs that share NVLink."), limits(minimum=1, maximum=10_000)]
    corrections: Annotated[
        dict[str, Annotated[float, limits(minimum=0.01, maximum=100)]],
        doc("A factor for the time of each kind of kernel, as `torchgate calibrate` writes it."),
    ]
    link: Annotated[str, doc("To another chip in one direction, such as 300 GB/s.")]
    network: Annotated[str, doc("From one chip to other hosts or slices, such as 50 GB/s.")]
    slices: Annotated[int, doc("Of a TPU, in one job."), limits(minimum=1, maximum=16)]
    host_cores: Annotated[
        int, doc("For each chip's loader workers."), limits(minimum=1, maximum=10_000)
    ]
    bus: Annotated[str, doc("Between a GPU and its host, such as 32 GB/s.")]


class KernelEntry(TypedDict, total=False):
    flops: Annotated[Scalar, doc("A number, or a formula such as 6 * x.numel.")]
    bytes: Annotated[Scalar, doc("Read and written. By default, those of its tensors.")]
    time: Annotated[Scalar, doc("Added to each call, such as 20 us.")]
    precision: Annotated[Precision, doc("Of its FLOPs. By default, they run without tensor cores.")]


class PolicyFile(SettingsEntry, total=False):
    version: Version
    required_targets: Annotated[Patterns, doc("Targets that must have been measured.")]
    renames: Annotated[dict[str, str], doc("Old counter name: new name.")]
    chips: Annotated[dict[str, ChipEntry], doc("Virtual chips, by name.")]
    kernels: Annotated[dict[str, KernelEntry], doc("Costs, by the glob of an op or a kernel.")]
    workloads: Annotated[dict[str, SettingsEntry], doc("By workload glob. Later entries win.")]
