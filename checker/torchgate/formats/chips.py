"""Reads chips: the listed ones from their files, and the policy's own."""

from __future__ import annotations

import difflib
import math
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from importlib import resources
from typing import Any

import yaml

from torchgate.formats.chip_fields import FIELDS, RATES
from torchgate.formats.document import Document
from torchgate.model.chips import CHIP_PATTERN, Chip, Rates, Slice, device_of_chip

FOLDER = resources.files("torchgate.estimate") / "chips"
_ON_A_TPU = {
    *("like", "label", "memory", "bandwidth", "flops", "link", "network", "slices", "host_cores"),
    "price",
}
_PRECISIONS = ("half", "tf32", "float8", "int8", "float4", "float32", "float64")


@cache
def families() -> list[str]:
    """A GPU's name, or a TPU's generation."""
    return sorted(each.name.removesuffix(".yaml") for each in FOLDER.iterdir())


@cache
def _listed_in(family: str) -> list[Chip]:
    entry = yaml.safe_load((FOLDER / f"{family}.yaml").read_text())
    own = {name: FIELDS[name](value) for name, value in entry.items() if name in FIELDS}
    if device_of_chip(family) == "cuda":
        rates = {name: own.pop(field, 0.0) for field, name in RATES.items()}
        return [Chip(family, rates=Rates(**rates), **{"rated_power": own["power"]} | own)]
    found, flops, links = [], own.pop("flops"), (own.pop("link"), own.pop("network"))
    unit = [entry[name] for name in ("cores", "matrix_width", "int8_speedup")]
    for topology in (tuple(map(int, each.split("x"))) for each in entry["topologies"]):
        name = f"{family}-{math.prod(topology) * entry['cores']}"
        shape = name.replace("v5e", "v5litepod"), topology
        is_torus = math.prod(topology) >= entry["smallest_torus"]
        tpu = Slice(*shape, is_torus, flops, entry["gigahertz"] * 1e9, *unit, *links)  # type: ignore[call-arg]
        found.append(Chip(name, tpu=tpu, **own))
    return found


def listed(name: str = "") -> dict[str, Chip]:
    """With a name, only the files that may hold it are read."""
    own = (each for each in families() if not name or _letters(name).startswith(_letters(each)))
    return {chip.name: chip for family in own for chip in _listed_in(family)}


def named(name: str, own: Mapping[str, Chip]) -> Chip | None:
    """`own` are the policy's chips. Case and punctuation do not matter, as in "RTX 4090"."""
    chips = {**listed(name), **own}
    alike = (chip for each, chip in chips.items() if _letters(each) == _letters(name))
    return chips.get(name) or next(alike, None)


def find(name: str, own: Mapping[str, Chip]) -> Chip:
    if chip := named(name, own):
        return chip
    alike = (each for each in (*listed(), *own) if device_of_chip(each) == device_of_chip(name))
    known = {_letters(each): each for each in alike}
    nearest = [known[each] for each in difflib.get_close_matches(_letters(name), known, 3, 0.5)]
    every = [each + "-N" * (device_of_chip(each) == "xla") for each in families()]
    every += (each for each in own if device_of_chip(each) == "cuda" and each not in every)
    hint = f"nearest are {', '.join(nearest)}" if nearest[1:] else f"chips are {', '.join(every)}"
    raise ValueError(
        f"there is no chip {name[:60]!r}; the {hint}, and chips: in the policy adds others"
    )


def _letters(name: str) -> str:
    spelt = name.lower().replace("litepod", "e").replace("tpu7x", "v7x")
    return re.sub(r"[\W_]", "", spelt)


def read(document: Document, name: str, entry: dict[str, Any]) -> Chip:
    """An entry of the policy's `chips`."""
    place = "chips", name
    like = document.parse((*place, "like"), partial(_like, name), entry.get("like"))
    for field in entry.keys() - _ON_A_TPU if like.tpu else ():
        raise document.error((*place, field), f"only a GPU has a {field}")
    if "slices" in entry and not like.tpu:
        raise document.error((*place, "slices"), "only a TPU has slices; a GPU's job has ranks")
    fields = {
        field: document.parse((*place, field), FIELDS[field], value)
        for field, value in entry.items()
        if field != "like"
    }
    rates = {rate: fields.pop(field) for field, rate in RATES.items() if field in fields}
    if like.tpu:
        like = replace(like, tpu=replace(like.tpu, slices=fields.pop("slices", 1)))
    return replace(_with_rates(like, rates), name=name, **fields)


def _with_rates(chip: Chip, given: dict[str, Any]) -> Chip:
    flops = given.get("half", chip.flops)
    if chip.tpu:
        links = {f"{name}_bandwidth": n for name, n in given.items() if name != "half"}
        return replace(chip, tpu=replace(chip.tpu, flops=flops, **links))
    assert chip.rates
    scaled = {name: getattr(chip.rates, name) * (flops / chip.flops) for name in _PRECISIONS}
    return replace(chip, rates=replace(chip.rates, **scaled | given))


def _like(name: str, like: str | None) -> Chip:
    if not re.fullmatch(CHIP_PATTERN, name):
        raise ValueError("a chip's name has up to 40 small letters, digits, - and _")
    if like is None and name not in listed(name):
        raise ValueError("say which listed chip it is most like, as in `like: h100`")
    chip = find(like or name, {})
    if chip.device != device_of_chip(name):
        raise ValueError(
            f"the names of TPUs, and no others, start as in {chip.name if chip.tpu else 'v6e'}-own"
        )
    return chip
