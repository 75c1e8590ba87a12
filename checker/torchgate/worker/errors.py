"""The exception for a problem that the user can fix."""

from __future__ import annotations

from torchgate.model.snapshot import FailureKind

VIRTUAL_ADVICE = (
    "To measure it without a GPU, add --virtual h100 to the command, or set "
    'virtual="h100" on the workload.'
)
NOT_MODELLED_ADVICE = (
    'Do this on the host, or measure the workload on a real GPU with device="cuda".'
)


class UserError(Exception):
    """A problem that is understood, so that the user gets a remedy instead of a traceback."""

    def __init__(
        self,
        problem: str,
        advice: str = "",
        stack: tuple[tuple[str, int, str], ...] = (),
        kind: FailureKind = "",
        subject: str = "",
    ) -> None:
        super().__init__(f"{problem}. {advice}".strip())
        self.problem = problem
        self.advice = advice
        self.stack = stack
        self.kind = kind
        self.subject = subject
