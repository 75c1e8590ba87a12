"""Notes each line at which a step may take its path by a value that was made up."""

from __future__ import annotations

from types import FrameType

from torchgate.trace.stacks import Frame, Stack
from torchgate.worker.lines import frames, source
from torchgate.worker.simulate.gpu.made_up import Value
from torchgate.worker.torch_api import names

MAX_PLACES = 5
# Those of the step that is being counted, if one is.
places: dict[Stack, None] | None = None


def note(value: Value, frame: FrameType, steers: bool = False) -> None:
    """A whole number is taken to steer, since it is often a size. A float is often only logged."""
    if value.real or places is None or len(places) >= MAX_PLACES:
        return
    stack, callers = frames.user_stack(frame), _callers(frame)
    if stack in places or any(file.endswith(names.PRINTING_FILE) for file, _, _ in callers):
        return
    uses = (source.decides(each) for each in callers if not each[0].endswith(names.TENSOR_FILES))
    if steers or value.is_whole or next((use for use in uses if use is not None), False):
        places[stack] = None


def _callers(frame: FrameType | None) -> list[Frame]:
    found = []
    while frame:
        code = frame.f_code
        if not code.co_filename.startswith(frames.OWN):
            found.append((code.co_filename, frame.f_lineno, code.co_name))
        frame = frame.f_back
    return found
