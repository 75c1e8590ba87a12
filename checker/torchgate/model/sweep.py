"""What a job achieves on each combination of chips, ranks and its own arguments."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, NamedTuple

from torchgate.model.fields import Amount, Count, Version, doc

SWEEP_VERSION = 1
# In place of a value: the largest whole number that fits.
LARGEST = "max"


class Combination(NamedTuple):
    virtual: str
    ranks: int | None
    params: tuple[tuple[str, str], ...]

    @property
    def is_search(self) -> bool:
        return any(value == LARGEST for _, value in self.params)

    def at(self, number: int) -> Combination:
        own = ((name, str(number) if each == LARGEST else each) for name, each in self.params)
        return self._replace(params=tuple(own))

    def __str__(self) -> str:
        chips = f"{self.ranks} × {self.virtual}" if self.ranks else self.virtual
        return ", ".join([chips, *map("=".join, self.params)])


@dataclass(frozen=True)
class SweepRun:
    virtual: str
    ranks: Annotated[Count, doc("The GPUs, or the TPU's chips.")]
    params: dict[str, int | str]
    fits: Annotated[bool | None, doc("Over the whole run. It is null if the run failed.")] = None
    step_time: Annotated[Amount | None, doc("Estimated seconds, without a wait for input.")] = None
    samples_per_second: Annotated[Amount | None, doc("Over all ranks, with that wait.")] = None
    device_memory: Annotated[Amount | None, doc("The most bytes in the whole run.")] = None
    capacity: Amount | None = None
    bound: Annotated[str, doc("What holds most of the step.")] = ""
    run_time: Annotated[Amount | None, doc("Seconds, if the script says how long it is.")] = None
    cost: Annotated[Amount | None, doc("Of that time, if the chip has a price.")] = None
    cost_per_million_samples: Amount | None = None
    place: Annotated[Count, doc("From 1, and the same in a tie. 0 if it cannot run.")] = 0
    notes: Annotated[tuple[str, ...], doc("Why it failed, and what is uncertain.")] = ()
    measured: Annotated[tuple[Count, ...], doc("The values that a search tried.")] = ()


@dataclass(frozen=True)
class Sweep:
    version: Version
    runs: Annotated[tuple[SweepRun, ...], doc("Best first.")]
    complete: Annotated[bool, doc("It is false after an interruption.")] = True
