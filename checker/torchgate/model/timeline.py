"""One estimated step, span by span."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

from torchgate.model.fields import (
    Amount,
    NonNegative,
    doc,
)


@dataclass(frozen=True)
class Span:
    """A kernel, or what the host does, in seconds from the step's start."""

    name: str
    bound: Annotated[str, doc("What limits it, such as compute or memory.")]
    start: NonNegative
    seconds: NonNegative
    at: Annotated[str, doc("FILE:LINE")] = ""


@dataclass(frozen=True)
class Timeline:
    """An estimate of one step on an idle virtual chip. Short spans may have been joined."""

    tracks: Annotated[dict[str, tuple[Span, ...]], doc("The host, and each stream.")]
    peak_flops: Annotated[Amount, doc("In a second, of the chips that share the step's FLOPs.")]
