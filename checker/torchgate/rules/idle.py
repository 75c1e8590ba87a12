"""The step did nothing that could be measured, so its baseline would guard nothing."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from torchgate.model.fields import Number
from torchgate.model.report import Excuse, Finding
from torchgate.model.snapshot import Result
from torchgate.model.summary import raw_counters
from torchgate.model.targets import device_of, has_op_counters, is_host
from torchgate.rules.rule import (
    Case,
    Judgement,
    ResultRule,
)

_OPS = ("traced_ops", "dispatched_ops", "compiled_ops")
_EVENTS = ("executions", "kernels", "host_syncs", "transfers_to_device")


def _is_active(target: str, figures: Mapping[str, Number]) -> bool | None:
    """None where nothing that counts ops was measured."""
    if any(value for name, value in figures.items() if name in _OPS + _EVENTS or "::" in name):
        return True
    counted = figures.keys() & set(_OPS) or (has_op_counters(target) and "executions" in figures)
    return False if counted else None


def _is_timed(result: Result) -> bool:
    return bool(result.timing or result.instructions or (result.base and result.base.pairs))


class Idle(ResultRule):
    id = "idle"
    advice = (
        "Check that the model and its inputs are on the workload's device, and that the step does "
        "its work before it returns."
    )
    by_rank = True
    warns_in_update = True

    def judge(self, case: Case) -> Iterator[Judgement]:
        result, severity = case.result, case.settings.severity(self.id) or "fail"
        counts = raw_counters(result) | result.cost
        if severity == "ignore" or _is_active(result.target, counts) is not False:
            return
        old = case.baseline
        stopped = bool(old and _is_active(old.target, old.counters | old.fallback_ops | old.cost))
        # On cpu a step of plain Python is still timed.
        if not stopped and is_host(result.target) and _is_timed(result):
            return
        on_base = case.base_can_excuse and case.base
        had = on_base and _is_active(on_base.target, raw_counters(on_base) | on_base.cost) is False
        excuse: Excuse = "base" if had else "policy" if severity == "note" else ""
        runs = "no longer runs any" if stopped else "runs no"
        yield Judgement(
            Finding(
                result.name,
                result.target,
                self.id,
                "regression" if stopped and not excuse else "note",
                f"the step {runs} op on {device_of(result.target)}",
                advice=self.advice,
                locations=(result.at,) if result.at else (),
                excuse=excuse if stopped else "",
            )
        )
