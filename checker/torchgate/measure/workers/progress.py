"""Tells the user what is going on."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

FIRST_REMINDER, LONGEST_SILENCE = 5.0, 30.0


@dataclass(frozen=True)
class Progress:
    say: Callable[[str], None] = lambda line: None

    @contextmanager
    def doing(self, label: str, what: str = "") -> Iterator[Callable[[str], None]]:
        """Say now and then that this is still going on. Yields a function to say what it is."""
        start, over, state = time.monotonic(), threading.Event(), [what]

        def remind() -> None:
            wait = FIRST_REMINDER
            while not over.wait(wait):
                self.say(f"  {label}: {state[-1]}, {time.monotonic() - start:.0f} s so far")
                wait = min(2 * wait, LONGEST_SILENCE)

        thread = threading.Thread(target=remind, daemon=True)
        thread.start()
        try:
            yield state.append
        finally:
            over.set()
            thread.join()

    def echo(self, label: str) -> Callable[[str], None]:
        """Pass on what the user's code printed, marked as theirs."""

        def show(text: str) -> None:
            for line in text.splitlines():
                self.say(f"  | {label}: {line}")

        return show
