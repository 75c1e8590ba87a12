"""Annotations that describe and bound a field. The JSON Schemas are generated from them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Literal

Number = int | float


@dataclass(frozen=True)
class Keywords:
    """JSON Schema keywords for the annotated type."""

    pairs: tuple[tuple[str, object], ...]


def doc(description: str) -> Keywords:
    return Keywords((("description", description),))


def limits(**keywords: object) -> Keywords:
    return Keywords(tuple(keywords.items()))


# The bounds keep arithmetic on a file's numbers finite.
LARGEST = 10.0**30
Count = Annotated[int, limits(minimum=0, maximum=10**15)]
PositiveCount = Annotated[int, limits(minimum=1, maximum=10**15)]
SignedCount = Annotated[int, limits(minimum=-(10**15), maximum=10**15)]
Amount = Annotated[Number, limits(minimum=0, maximum=LARGEST)]
PositiveAmount = Annotated[Number, limits(minimum=1, maximum=LARGEST)]
SignedAmount = Annotated[Number, limits(minimum=-LARGEST, maximum=LARGEST)]
NonNegative = Annotated[float, limits(minimum=0, maximum=LARGEST)]
Positive = Annotated[float, limits(minimum=1e-15, maximum=1e9)]
Version = Annotated[int, doc("The format's version."), limits(const=1)]

Origin = Literal["workload", "record", "pytest", "import"]
Severity = Literal["fail", "note", "ignore"]
