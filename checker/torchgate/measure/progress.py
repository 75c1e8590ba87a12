"""Tells the user what is going on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

# torch_xla says this of the virtual TPU, which has nothing to profile.
_OWN_DOING = "Profiler API not found for PJRT plugin"


@dataclass(frozen=True)
class Progress:
    say: Callable[[str], None] = lambda line: None

    def echo(self, label: str) -> Callable[[str], None]:
        """Pass on what the user's code printed, marked as theirs."""

        def show(text: str) -> None:
            for line in text.splitlines():
                if _OWN_DOING not in line:
                    self.say(f"  | {label}: {line}")

        return show
