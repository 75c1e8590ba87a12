"""Notes each line at which a step may take its path by a value that was made up."""

from __future__ import annotations

from types import FrameType

from torchgate.model.snapshot import Note
from torchgate.trace.stacks import Frame, Stack
from torchgate.worker.lines import frames, source
from torchgate.worker.simulate.gpu.made_up import Value
from torchgate.worker.torch_api import names

MAX_NOTES = 5
_ADVICE = (
    "A virtual GPU computes small tensors only. If a real run takes another branch here, or gets "
    "another shape, its figures differ."
)
# Only kept while steps are being counted.
places: dict[Stack, None] | None = None


def note(value: Value, frame: FrameType, steers: bool = False) -> None:
    """A whole number is taken to steer, since it is often a size. A float is often only logged."""
    if value.real or places is None or len(places) >= MAX_NOTES:
        return
    stack, callers = frames.user_stack(frame), _callers(frame)
    if stack in places or any(file.endswith(names.PRINTING_FILE) for file, _, _ in callers):
        return
    uses = (source.decides(each) for each in callers if not each[0].endswith(names.TENSOR_FILES))
    if steers or value.is_whole or next((use for use in uses if use is not None), False):
        places[stack] = None


def notes() -> tuple[Note, ...]:
    message = "the step's path may depend on a value that was made up"
    return tuple(Note("value-read", message, _ADVICE, frames.locations(s, 1)) for s in places or ())


def _callers(frame: FrameType | None) -> list[Frame]:
    found = []
    while frame:
        code = frame.f_code
        if not code.co_filename.startswith(frames.OWN):
            found.append((code.co_filename, frame.f_lineno, code.co_name))
        frame = frame.f_back
    return found
