"""Rules that pass on what the worker noted about a measurement."""

from __future__ import annotations

from collections.abc import Iterator

from torchgate.model.report import Finding
from torchgate.rules.rule import Case, Judgement, ResultRule


class Noted(ResultRule):
    warns_in_update = True

    def judge(self, case: Case) -> Iterator[Judgement]:
        result = case.result
        for note in result.notes if case.settings.severity(self.id) != "ignore" else ():
            if note.rule == self.id:
                yield Judgement(
                    Finding(
                        result.name,
                        result.target,
                        self.id,
                        "note",
                        note.message,
                        advice=note.advice or self.advice,
                        locations=note.locations,
                    )
                )


class Loop(Noted):
    """A script has another training loop than the one that was measured."""

    id = "loop"
    advice = "Choose with loop=N or --loop N. Loops count from 1, in the order in which they run."


class MissingKernel(Noted):
    """The job looked for a package of fast kernels, and went on without it."""

    id = "missing-kernel"
    advice = (
        "The figures are those of the path that it took. If production has this package, install "
        "it here too, and require its kernel with `expect` in the policy."
    )


class Simulation(Noted):
    """The step ran differently from how it runs for real."""

    id = "simulation"
    advice = "The figures are those of the step as it ran here."


class NotCounted(Noted):
    """An op may do much arithmetic, and no formula says how much."""

    id = "not-counted"
    advice = (
        "Its calls and bytes are still gated. To gate its FLOPs too, give it a formula with "
        "torch.utils.flop_counter.register_flop_formula."
    )
