"""torch's performance warnings in the steady steps, even those that the program filters out."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from torchgate.worker.lines import frames
from torchgate.worker.probes.probe import Probe
from torchgate.worker.torch_api import patches
from torchgate.worker.torch_api.slow_paths import (
    NATIVE_WARNING,
    PERFORMANCE_WARNING,
    WARNING_CATEGORIES,
)

MAX_TEXT = 300


class SlowWarnings(Probe):
    name = "warnings"

    def start_steady(self) -> None:
        # Most of torch's warnings otherwise come once, in the warm-up.
        self.cleanup.callback(torch.set_warn_always, torch.is_warn_always_enabled())
        torch.set_warn_always(True)
        for category in WARNING_CATEGORIES:
            warnings.filterwarnings("always", f"(?s){PERFORMANCE_WARNING.pattern}", category)
        patches.SHOW_WARNING.wrap(self.cleanup, self._show, from_dynamo=True)

    def _show(self, show: Callable[[Any], None], warning: Any) -> None:
        words, native, _ = str(warning.message).partition(NATIVE_WARNING)
        text = " ".join(words.split())
        slow = issubclass(warning.category, WARNING_CATEGORIES) and PERFORMANCE_WARNING.match(text)
        if not (slow and (native or _is_from_torch(sys._getframe()))):
            show(warning)
        else:
            stack = frames.user_stack(sys._getframe())
            self.observer.tally(stack, "slow_warnings", text=text[:MAX_TEXT])


def _is_from_torch(frame: FrameType) -> bool:
    while frame.f_back and frame.f_code.co_filename.startswith(frames.OWN):
        frame = frame.f_back
    file = frame.f_code.co_filename
    return not (frames.is_user(file) or frames.library_path(file))
