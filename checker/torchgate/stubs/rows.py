"""A table's rows as patterns, which have the lengths and ranges of their cells but no content.

A pattern is a row's JSON with each cell replaced by `{"$": [kind, ...]}`.
"""

from __future__ import annotations

import io
import random
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from itertools import groupby
from typing import Any

from torchgate.stubs import images, ranges

# Chat templates need these.
_ROLES = ("system", "user", "assistant", "tool", "human", "gpt")
_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ][\d:.]+)?(Z|[+-][\d:]+)?")
_MAX_RUNS = 16
# If more keys than this are each in under half of the rows, they are data.
_MAX_RARE_KEYS = 16
# Common English words, by length, so that a tokenizer makes about as many tokens as of real text.
_WORDS = (
    *("a I", "of to in it is on", "the and for you was", "that with have from time"),
    *("about which there other water", "people little number before", "through another because"),
    *("children together question", "important different sometimes", "understand government"),
    *("information development", "relationship construction"),
)


class Patterns:
    def __init__(self, known: Container[str], renamed: Callable[[str], str | None]) -> None:
        """`renamed` gives the new name of an image that a cell names."""
        self.known, self.renamed = known, renamed
        # By column: its distinct texts, and the patterns of its numbers with each one's value.
        self.texts: dict[str, dict[str, int]] = defaultdict(dict)
        self.numbers: dict[str, list[tuple[list[Any], float]]] = defaultdict(list)
        # The new names of keys that are data.
        self.keys: dict[str, str] = {}

    def of(self, rows: Iterable[Any]) -> list[Any]:
        rows = list(rows)
        uses = Counter(key for row in rows for key in dict.fromkeys(_keys(row)))
        rare = [key for key, n in uses.items() if 2 * n < len(rows) and key not in self.known]
        if len(rare) > _MAX_RARE_KEYS:
            self.keys = {key: f"key{number}" for number, key in enumerate(rare)}
        patterns = [self._cell(row, "") for row in rows]
        for column in self.numbers.values():
            values = [value for _, value in column]
            whole = all(isinstance(value, int) for value in values)
            is_id = whole and len(set(values)) == len(values) > _MAX_RUNS
            ends: Any = min(values), max(values)
            bounds = ranges.whole(*ends) if whole else [float(f"{n:.1g}") for n in ends]
            for number, (pattern, _) in enumerate(column):
                pattern += [bounds[0] + number] * 2 if is_id else bounds
        return patterns

    def _cell(self, value: Any, column: str) -> Any:
        if isinstance(value, dict):
            return {
                self.keys.get(key, key): self._cell(
                    each, f"{column}.{key * (key not in self.keys)}"
                )
                for key, each in zip(map(str, value), value.values(), strict=True)
            }
        if isinstance(value, list | tuple):
            if len(value) > _MAX_RUNS and all(type(each) in (int, float) for each in value):
                return {"$": ["numbers", *_runs(value)]}
            places = len(value) <= _MAX_RUNS and not isinstance(next(iter(value), 0), dict)
            return [self._cell(e, f"{column}.{n * places}") for n, e in enumerate(value)]
        if type(value) in (int, float) and abs(value) < float("inf"):
            self.numbers[column].append((pattern := ["number"], value))
            return {"$": pattern}
        if isinstance(value, bytes):
            found = images.describe(io.BytesIO(value)) if images.is_image(value) else None
            return {"$": ["image", found] if found else ["bytes", len(value)]}
        if isinstance(value, str):
            return self._text(value, column)
        if isinstance(value, bool):
            return {"$": ["boolean"]}
        return None if value is None or isinstance(value, float) else 0

    def _text(self, text: str, column: str) -> Any:
        if new := self.renamed(text):
            return new
        if not text or text in _ROLES or text in self.known:
            return text
        if _DATE.fullmatch(text):
            return "2000-01-01" + re.sub(r"\d", "0", text[10:])
        # Equal texts stay equal, since they may be classes.
        variant = self.texts[column].setdefault(text, len(self.texts[column]))
        return {"$": ["text", len(text), len(text.split()), variant]}


def _keys(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from map(str, value)
        value = list(value.values())
    for each in value if isinstance(value, list | tuple) else ():
        yield from _keys(each)


def _runs(numbers: list[Any] | tuple[Any, ...]) -> list[list[Any]]:
    """Each run's length and range. Padding and masks are runs of numbers under 2."""
    if any(isinstance(each, float) for each in numbers):
        return [[len(numbers), 0.0, 1.0]]
    runs = [list(run) for _, run in groupby(numbers, lambda each: min(each, 2))]
    most, runs = max(numbers), runs if len(runs) <= _MAX_RUNS else [list(numbers)]
    large = max(min(numbers), 2), most
    return [
        [len(run), *ranges.whole(*(large if min(run) > 1 else (min(run), max(run))))]
        for run in runs
    ]


def made_up(pattern: Any, generator: random.Random) -> Any:
    if isinstance(pattern, list):
        return [made_up(each, generator) for each in pattern]
    if not isinstance(pattern, dict):
        return pattern
    if "$" not in pattern:
        return {key: made_up(each, generator) for key, each in pattern.items()}
    kind, *given = pattern["$"]
    if kind == "numbers":
        return [_number(generator, *bounds) for count, *bounds in given for _ in range(count)]
    if kind == "number":
        return _number(generator, *given)
    if kind == "text":
        return _words(*given)
    if kind == "image":
        return images.made_up(*given[0])
    return bytes(given[0]) if kind == "bytes" else generator.random() < 0.5


def _number(generator: random.Random, least: Any, most: Any) -> Any:
    if isinstance(least, int):
        return generator.randint(least, most)
    return round(generator.uniform(least, most), 6)


def _words(length: int, count: int, variant: int) -> str:
    if count <= 1:
        return (
            f"{variant:x}"[::-1]
            .translate(str.maketrans("0123456789", "ghijklmnop"))
            .ljust(length, "z")[:length]
        )
    generator, words, left = random.Random(variant), [], length + 1
    for later in range(count, 0, -1):
        wanted = min(max(round(left / later) - 1, 1), len(_WORDS))
        words.append(generator.choice(_WORDS[wanted - 1].split()))
        left -= wanted + 1
    return " ".join(words).ljust(length, ".")[:length]
