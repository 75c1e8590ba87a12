"""What undoing parts of a change has shown."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Literal

from torchgate.model.fields import (
    Count,
    doc,
)

# The hunks are the fewest, or time ran out first; the cause is not in the change; or nothing ran.
ProofKind = Literal["proved", "narrowed", "outside", "unknown"]


@dataclass(frozen=True)
class ProvedHunk:
    """In the head's numbering. A deletion, a rename or a binary file has no lines."""

    file: str
    line: Count
    lines: Count
    digest: Annotated[str, doc("Of its text before and after, if it alone is the cause.")] = ""


@dataclass(frozen=True)
class Proof:
    """What undoing parts of the change showed about one regression."""

    rule: str
    metric: str
    kind: ProofKind
    hunks: Annotated[tuple[ProvedHunk, ...], doc("Undoing these removes it.")] = ()
    trials: Annotated[Count, doc("The workload's measurements for this and earlier proofs.")] = 0
    sources: Annotated[tuple[str, ...], doc("The first line of each hunk.")] = ()
