"""A sweep's combinations, as they are typed, and the launch line for each."""

from __future__ import annotations

import itertools
import math
import os
import re
from collections.abc import Sequence

from torchgate.cli import flags
from torchgate.model import scripts
from torchgate.model.chips import device_of_chip
from torchgate.model.errors import InputError
from torchgate.model.policy import Policy
from torchgate.model.sweep import LARGEST, Combination

MAX_COMBINATIONS = 64
_RANKS = "{ranks}"


def read(
    chips: Sequence[str],
    ranks: Sequence[str],
    params: Sequence[str],
    words: Sequence[str],
    policy: Policy,
) -> list[Combination]:
    names = list(dict.fromkeys(flags.chip_name(e, policy) for e in _values("--virtual", chips)))
    counts = [_ranks(each) for each in _values("--ranks", ranks)] if ranks else [None]
    own = _params(params, " ".join(words))
    searched = [name for name, values in own.items() if LARGEST in values]
    if searched[1:]:
        raise InputError(f"only one --param can be {LARGEST}, not {' and '.join(searched)}")
    if _RANKS in " ".join(words) and not (ranks or "ranks" in own):
        raise InputError(f"the launch line has {_RANKS}, so give --ranks")
    # A slice has a rank for each chip.
    places = [(e, n) for e in names for n in (counts if device_of_chip(e) == "cuda" else [None])]
    if (total := len(places) * math.prod(map(len, own.values()))) > MAX_COMBINATIONS:
        raise InputError(f"these are {total:,} combinations, and a sweep takes {MAX_COMBINATIONS}")
    given = [tuple(zip(own, each, strict=True)) for each in itertools.product(*own.values())]
    return [Combination(*place, each) for place in dict.fromkeys(places) for each in given]


def _values(option: str, typed: Sequence[str]) -> list[str]:
    """An option may be repeated, or list its values with commas."""
    if not (found := [each.strip() for text in typed for each in text.split(",") if each.strip()]):
        raise InputError(f"{option} needs a value")
    return list(dict.fromkeys(found))


def _ranks(text: str) -> int:
    if not re.fullmatch(r"0*[1-9][0-9]{0,5}", text):
        raise InputError(f"--ranks takes whole numbers from 1, such as 1,8, not {text!r}")
    return int(text)


def _params(typed: Sequence[str], line: str) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for text in typed:
        if not (match := re.fullmatch(r"\s*([\w.-]+)\s*=(.*)", text, re.DOTALL)):
            raise InputError(f"--param takes NAME=V,W or NAME={LARGEST}, not {text!r}")
        if f"{{{(name := match[1])}}}" not in line:
            raise InputError(f"the launch line has no {{{name}}} for --param {name} to fill in")
        values = _values(f"--param {name}", [*found.get(name, ()), match[2]])
        found[name] = [LARGEST if each.lower() == LARGEST else each for each in values]
    return found


def line(words: Sequence[str], combination: Combination, chips: int) -> list[str]:
    """With --ranks, torchgate takes the place of a torchrun that has a number of its own."""
    values = {"ranks": str(chips)} | dict(combination.params)
    typed = scripts.words_of(words if words[1:] or os.path.exists(words[0]) else words[0])
    own = [re.sub(r"\{([\w.-]+)\}", lambda m: values.get(m[1], m[0]), each) for each in typed]
    script = scripts.options_of(own, {})["script"]
    if not (combination.ranks and scripts.is_launcher(script)):
        return own
    later = range(1 + (script[0] == "-m"), len(script))
    start = next((n for n in later if re.fullmatch(r"-m|--module|.*\.(py|sh)", script[n])), 0)
    assignments = len(own) - len(script)
    if _RANKS in " ".join(typed[: assignments + start] if start else typed):
        return own
    if not (start and re.search(r"torchrun|torch\.distributed\.run", " ".join(script[:2]))):
        raise InputError(f"write {_RANKS} where the launcher takes its number of processes")
    program = ["-m" if script[start] == "--module" else script[start], *script[start + 1 :]]
    if program[0] == "-m" and program[2:3] == ["--"]:
        del program[2]
    return [*own[:assignments], *program]
