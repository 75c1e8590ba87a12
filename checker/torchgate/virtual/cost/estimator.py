"""The estimate for one execution of a program on one device."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

from torchgate.virtual.cost.chips import CHIPS
from torchgate.virtual.cost.liveness import Buffer, follow
from torchgate.virtual.cost.names import Names
from torchgate.virtual.cost.program import read_program
from torchgate.virtual.cost.timeline import Timeline
from torchgate.virtual.cost.wire import UnreadableProgram

_Amount = TypeVar("_Amount", int, float)


@dataclass(frozen=True)
class Estimate:
    """Every mapping lists its largest entry first. The op_name "" holds what has no name."""

    seconds: float
    # The share of `seconds` that is only a guess or a lower bound, and the kinds of instruction
    # that it comes from, largest first.
    unestimated: float
    unestimated_kinds: tuple[str, ...]
    # By kind. A collective's bytes are those of the whole array on one device.
    collectives: dict[str, int]
    collective_bytes: dict[str, int]
    seconds_by_op: dict[str, float]
    collectives_by_op: dict[str, int]
    collective_bytes_by_op: dict[str, int]
    # The sum of `peak_buffers`. It leaves out the program's code and the gaps between buffers.
    peak_bytes: int
    peak_buffers: tuple[Buffer, ...]
    # The same sum at each instruction.
    live_bytes: tuple[int, ...]


def estimate(program: bytes, generation: str) -> Estimate:
    """Estimate the bytes that PJRT_Executable_OptimizedProgram returns.

    Raises UnreadableProgram if they are anything else.
    """
    if generation not in CHIPS:
        raise ValueError(f"unknown TPU generation {generation!r}: use one of {', '.join(CHIPS)}")
    try:
        parsed = read_program(program)
    except (LookupError, TypeError) as error:
        raise UnreadableProgram("the program's fields are not those of an HLO module") from error
    names = Names()
    tally = Timeline(CHIPS[generation], parsed.devices, names).play(parsed.entry)
    guesses = _grouped(tally.seconds, 1)
    guesses.pop("", None)
    buffers, live = follow(parsed, names)
    return Estimate(
        seconds=float(tally.total),
        unestimated=min(1.0, sum(guesses.values()) / tally.total) if guesses else 0.0,
        unestimated_kinds=tuple(guesses),
        collectives=_grouped(tally.collectives, 1),
        collective_bytes=_grouped(tally.collective_bytes, 1),
        seconds_by_op=_grouped(tally.seconds, 0),
        collectives_by_op=_grouped(tally.collectives, 0),
        collective_bytes_by_op=_grouped(tally.collective_bytes, 0),
        peak_bytes=sum(buffer.bytes for buffer in buffers),
        peak_buffers=tuple(buffers),
        live_bytes=tuple(live),
    )


def _grouped(amounts: Mapping[tuple[str, str], _Amount], part: int) -> dict[str, _Amount]:
    """Add the amounts up by one part of their keys."""
    sums: dict[str, _Amount] = {}
    for key, amount in amounts.items():
        if amount:
            sums[key[part]] = sums.get(key[part], 0) + amount
    return dict(sorted(sums.items(), key=lambda item: -item[1]))
