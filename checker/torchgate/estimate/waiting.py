"""How long a chip waits for its input. Workers prefetch, so only their rate matters."""

from __future__ import annotations

import math

from torchgate.model.baseline import InputCost


def loading_time(cost: InputCost) -> float:
    """For one step. Workers beyond the host's cores only overlap each other's sleeps."""
    if not cost.workers:
        return 0
    return max(
        (cost.loading + cost.loading_sleep) / cost.workers, cost.loading / (cost.cores or math.inf)
    )


def ordinary_input_time(cost: InputCost) -> float:
    return max(cost.host + cost.host_sleep, loading_time(cost))


def input_time(cost: InputCost) -> float:
    return ordinary_input_time(cost) + periodic_wait(cost)


def host_wait(cost: InputCost) -> float:
    return max(cost.host + cost.host_sleep - cost.slack, 0)


def periodic_wait(cost: InputCost) -> float:
    return max(cost.periodic + cost.periodic_sleep - cost.periodic_slack, 0)


def step_with_input(step: float, cost: InputCost) -> float:
    return max(step + host_wait(cost), loading_time(cost)) + periodic_wait(cost)


def enough_workers(step: float, cost: InputCost) -> int | None:
    """So many keep up with a step, unless the host has too few cores. They take over its work."""
    cpu, sleep = (
        (cost.loading, cost.loading_sleep) if cost.workers else (cost.host, cost.host_sleep)
    )
    return math.ceil((cpu + sleep) / step) if step and cpu / step <= cost.cores else None
