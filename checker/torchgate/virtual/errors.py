"""The error for problems that are understood."""


class VirtualTpuError(Exception):
    """The virtual TPU cannot be used here, and `advice` says what would fix that."""

    def __init__(self, problem: str, advice: str) -> None:
        super().__init__(f"{problem}. {advice}")
        self.problem = problem
        self.advice = advice
