"""Targets: the names of what really ran, and what the checker must know about each."""

from __future__ import annotations

TARGET_PATTERN = r"[a-z][a-z0-9_-]*(\.[A-Za-z0-9_][A-Za-z0-9_.+-]*)?"
MAX_TARGET = 100
TPU_DEVICES = ("xla", "tpu")
VIRTUAL = "VIRTUAL"


def target_of(device: str, platform: str, variant: str = "") -> str:
    target = f"{device}-{platform.lower()}" if device == "xla" or platform == VIRTUAL else device
    return f"{target}.{variant}" if variant else target


def without_variant(target: str) -> str:
    return target.partition(".")[0]


def device_of(target: str) -> str:
    return without_variant(target).partition("-")[0]


def framework_of(device: str) -> str:
    """The device whose imports this one needs. Most need only torch, as cpu does."""
    return "xla" if device == "xla" else "cpu"


def has_op_counters(target: str) -> bool:
    return device_of(target) == "xla"


def is_host(target: str) -> bool:
    """Whether the step's Python and its kernels are one stream of work on the CPU."""
    return without_variant(target) == "cpu"


def is_stand_in(target: str) -> bool:
    """Whether a CPU stands in for an accelerator, so that its time says little."""
    return without_variant(target) == "xla-cpu"


def is_virtual(target: str) -> bool:
    return without_variant(target).endswith("-virtual")


def is_virtual_tpu(target: str) -> bool:
    return without_variant(target) == "xla-virtual"


def runs_on_the_cpu(target: str) -> bool:
    """Whether it holds no real accelerator."""
    return is_host(target) or is_stand_in(target) or is_virtual(target)


def is_exclusive(target: str) -> bool:
    """Whether only one process at a time can hold the device."""
    return without_variant(target) in ("xla-tpu", "tpu")
