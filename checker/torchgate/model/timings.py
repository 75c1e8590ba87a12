"""A step's measured times and instructions."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Annotated

from torchgate.model.fields import (
    NonNegative,
    Positive,
    PositiveAmount,
    SignedAmount,
    doc,
    limits,
)

Samples = Annotated[tuple[Positive, ...], doc("Seconds per step."), limits(minItems=1)]


@dataclass(frozen=True)
class Round:
    """Seconds per step from one process, and per pass of the reference loop between them."""

    samples: Samples
    reference: tuple[Positive, ...] = ()
    waited: Annotated[
        tuple[NonNegative, ...], doc("The share of each sample that went to waiting for a core.")
    ] = ()


@dataclass(frozen=True)
class Timing:
    median: Positive
    iqr: NonNegative
    rounds: Annotated[tuple[Round, ...], doc("One for each process."), limits(minItems=1)]


@dataclass(frozen=True)
class Pair:
    """Seconds per step from one base process and one head process."""

    base: Samples
    head: Samples


@dataclass(frozen=True)
class Instructions:
    """Instructions for one step."""

    total: PositiveAmount
    functions: dict[str, SignedAmount] = field(default_factory=dict)
