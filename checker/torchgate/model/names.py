"""How names of workloads and counters are matched, and which counter names mean the same."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Iterable, Mapping
from functools import cache

from torchgate.model.fields import Number

HOST_READ_OP = "aten::_local_scalar_dense"
DYNAMO_INPUT_SYNC = "DynamoSyncInputExecuteTime"
_SERVER = re.compile(r"^(Transfer(?:To|From))Server")


@cache
def _glob(pattern: str) -> re.Pattern[str]:
    return re.compile(re.escape(pattern).replace(r"\*", ".*").replace(r"\?", "."), re.DOTALL)


def matches_glob(name: str, pattern: str) -> bool:
    """Only `*` and `?` are special, since the names of parametrised workloads hold brackets."""
    return _glob(pattern).fullmatch(name) is not None


def select(names: Collection[str], keywords: Iterable[str]) -> set[str]:
    """Apply `-k`: a keyword is an exact name if there is one, else a glob, else a substring."""
    keywords = list(keywords)
    if not keywords:
        return set(names)
    chosen: set[str] = set()
    for keyword in keywords:
        if keyword in names:
            chosen.add(keyword)
        else:
            pattern = keyword if "*" in keyword or "?" in keyword else f"*{keyword}*"
            chosen.update(name for name in names if matches_glob(name, pattern))
    return chosen


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    """The choice that `word` is likeliest to be a typo of, or nothing."""
    lowered = {choice.lower(): choice for choice in sorted(choices)}
    close = difflib.get_close_matches(word.lower(), lowered, 1, cutoff)
    return lowered[close[0]] if close else ""


def canonical(name: str, renames: Mapping[str, str] | None = None) -> str:
    """The one spelling that stands for all the names a counter has had."""
    name = _modern(name)
    if renames:
        table = {_modern(old): _modern(new) for old, new in renames.items()}
        trail: list[str] = []
        while name in table and name not in trail:
            trail.append(name)
            name = table[name]
        if name in trail:
            name = min(trail[trail.index(name) :])
    return name


@cache
def _modern(name: str) -> str:
    return _SERVER.sub(r"\1Device", name).removesuffix("_symint")


def spellings(name: str, renames: Mapping[str, str] | None = None) -> set[str]:
    """Every name under which a person might refer to this counter."""
    root = canonical(name, renames)
    known = {name, root}
    for pair in (renames or {}).items():
        known.update(other for other in pair if canonical(other, renames) == root)
    if "::" in root:
        known.add(f"{root}_symint")
    known.add(re.sub(r"^(Transfer(?:To|From))Device", r"\1Server", root))
    return known


def fold(
    values: Mapping[str, Number], renames: Mapping[str, str] | None = None
) -> dict[str, Number]:
    """Sum the spellings of each counter under its canonical name."""
    folded: dict[str, Number] = {}
    for name, value in values.items():
        root = canonical(name, renames)
        folded[root] = folded.get(root, 0) + value
    return folded


def words_in(source: str) -> set[str]:
    return set(re.findall(r"[A-Za-z_]\w*", source))


def assigned_in(source: str) -> set[str]:
    """The variables, attributes, keys and keywords that a line of code sets."""
    return set(re.findall(r"""([A-Za-z_]\w*)["']?\]?\s*(?::[^=]*)?=(?!=)""", source))
