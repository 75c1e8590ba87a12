"""Expectations on counters, shared by the policy and by `torchgate.expect`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from torchgate.model.fields import Number
from torchgate.model.names import fold, spellings


def several(patterns: str | Iterable[str] | None) -> tuple[str, ...]:
    """People give one pattern or a list of them."""
    return (patterns,) if isinstance(patterns, str) else tuple(patterns or ())


@dataclass(frozen=True)
class Breach:
    counter: str
    value: Number
    message: str


@dataclass(frozen=True)
class Expectation:
    """Some counter that matches changes or, given `at_most`, none changes by more than that."""

    pattern: str
    at_most: Number | None = None
    exceptions: tuple[str, ...] = ()

    def breaches(
        self, counters: Mapping[str, Number], renames: Mapping[str, str] | None = None
    ) -> list[Breach]:
        matched = {
            name: value
            for name, value in fold(counters, renames).items()
            if self._covers(spellings(name, renames))
        }
        if self.at_most is None:
            if any(matched.values()):
                return []
            return [Breach(self.pattern, 0, f"no counter that matches {self.pattern} changed")]
        limit = f"at most {self.at_most:g}" if self.at_most else "no change"
        return [
            Breach(name, value, f"{name} rose by {value:,}, but {self.pattern} allows {limit}")
            for name, value in sorted(matched.items())
            if value > self.at_most
        ]

    def _covers(self, names: set[str]) -> bool:
        def hit(pattern: str) -> bool:
            return any(re.fullmatch(pattern, name) for name in names)

        return hit(self.pattern) and not any(map(hit, self.exceptions))
