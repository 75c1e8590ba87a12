"""Errors that the command line shows as one message, with no traceback."""


class TorchgateError(Exception):
    exit_code = 3


class InputError(TorchgateError):
    """Bad usage or a bad file."""

    exit_code = 2


class FileError(InputError):
    def __init__(self, file: object, problem: str, line: int | None = None) -> None:
        super().__init__(f"{file}:{line}: {problem}" if line else f"{file}: {problem}")
