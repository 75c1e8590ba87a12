"""Gets a step from a pytest test, by running that test alone up to its call of the fixture."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from typing import Any

import pytest

from torchgate.model.workload import Workload
from torchgate.worker.errors import UserError
from torchgate.worker.lines import frames
from torchgate.worker.passes.stepping import Plan, Step, follow

PLUGIN_NAME = "torchgate-step"


class Catcher:
    """A pytest plugin to which the `gate` fixture hands its step."""

    def __init__(self, workload: Workload, node: str, plan: Plan[Any], scratch: str) -> None:
        self.__name__ = PLUGIN_NAME
        self.workload = workload
        self.node = node
        self.plan = plan
        self.scratch = scratch
        self.outcome: list[Any] = []
        self.error: BaseException | None = None
        self.report = ""

    def offer(self, name: str, setup: Callable[[], Step]) -> bool:
        """Measure the step if it is the one wanted, and say whether the test can stop."""
        if name != self.workload.name:
            return False
        try:
            if not callable(step := setup()):
                raise TypeError(f"setup must return the step function, not {type(step).__name__}")
            self.outcome.append(follow(self.plan, step))
        except BaseException as error:  # pytest would turn it into a report.
            self.error = error
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self, config: Any) -> None:
        """Keep the user's options, apart from those that would touch the outer run's files."""
        config.args = [self.node]
        overrides = {
            "numprocesses": 0,
            "dist": "no",
            "tx": [],
            "distload": False,
            "basetemp": self.scratch,
            "xmlpath": None,
            "usepdb": False,
            "trace": False,
            "lf": False,
            "stepwise": False,
            "torchgate_snapshot": None,
        }
        for option, value in overrides.items():
            setattr(config.option, option, value)

    def pytest_runtest_logreport(self, report: Any) -> None:
        self.report += report.longreprtext


def run(workload: Workload, device: Any, plan: Plan[Any]) -> Any:
    folder, node, *arguments = workload.pytest
    os.chdir(folder)
    frames.add_folder(os.path.dirname(os.path.realpath(node.partition("::")[0])))
    with tempfile.TemporaryDirectory() as scratch:
        catcher = Catcher(workload, node, plan, os.path.join(scratch, "tmp"))
        quiet = ["-s", "-qq", "-o", f"cache_dir={scratch}/cache"]
        pytest.main([*quiet, *arguments], plugins=[catcher])
    if catcher.error:
        raise catcher.error
    if not catcher.outcome:
        raise UserError(
            "the test did not reach its gate() call when run alone",
            f"It must not depend on other tests. {catcher.report[-500:]}".strip(),
        )
    return catcher.outcome[0]
