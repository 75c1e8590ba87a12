"""How much longer each workload may be timed."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from torchgate.measure.options import ROUND_SECONDS
from torchgate.model.baseline import Key
from torchgate.model.stats import LOOKS

# Start-ups, set-ups and compiles may take so many times the budget, which is for sampling.
OVERHEAD = 10
MIN_PAIR_SECONDS = 0.5


class Budget:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.sampled: dict[Key, float] = defaultdict(float)
        self.elapsed: dict[Key, float] = defaultdict(float)

    def is_left(self, key: Key) -> bool:
        return self.sampled[key] < self.seconds and self.elapsed[key] < OVERHEAD * self.seconds

    @contextmanager
    def running(self, key: Key) -> Iterator[None]:
        start = time.monotonic()
        yield
        self.elapsed[key] += time.monotonic() - start


def pair_seconds(budget: float, start_up: float) -> float:
    """How long a noisy pair may sample: until that has taken as long as starting a new pair.

    It is long enough for all the pairs to use up the budget, and short enough for three looks.
    """
    return max(MIN_PAIR_SECONDS, budget / LOOKS[-1], min(start_up, budget / LOOKS[2]))


def sampling_time(samples: Sequence[float]) -> float:
    """Of one process that sampled by itself. A fast step's samples each stand for many steps."""
    return max(ROUND_SECONDS, sum(samples))
