"""What the pytest plugin does once a test asks for `gate`."""

from __future__ import annotations

import glob
import os
import shlex
import sys
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import pytest

from torchgate.cli import flags, update
from torchgate.cli.project import Project
from torchgate.formats import files, results
from torchgate.formats.store import Conflicts
from torchgate.judge import check, merge
from torchgate.judge.update import plan
from torchgate.measure.repo.git import Repository
from torchgate.measure.run import open_launcher, with_results
from torchgate.measure.scheduler import Scheduler
from torchgate.measure.suite import target_for
from torchgate.measure.workers.process import WorkerError
from torchgate.model.errors import TorchgateError
from torchgate.model.snapshot import SNAPSHOT_VERSION, Snapshot
from torchgate.model.targets import TPU_DEVICES
from torchgate.model.workload import Workload
from torchgate.report import text

RESULT, CHANGES = "torchgate-result", "torchgate-changes"
_CHIPS = ("/dev/accel", "/dev/vfio/")
_HELD = (
    "pytest's own process holds the TPU, so no other process can measure on it. Move all that uses "
    "the device into a function that returns the step, and call gate(setup=function). Run other "
    "tests that use the TPU in a pytest command of their own."
)


class GateFixture:
    """Holds one interpreter to fork from, for all the tests of this pytest process."""

    def __init__(self, config: pytest.Config, environ: Mapping[str, str]) -> None:
        self.config = config
        given = flags.options(
            {"python": sys.executable, "variant": config.getoption("torchgate_variant")}
        )
        self.options = replace(given, root=config.rootpath.resolve())
        self.cleanup = ExitStack()
        own = {
            name: value for name, value in environ.items() if not name.startswith("PYTEST_XDIST")
        }
        self.launcher, self.scratch = self.cleanup.enter_context(open_launcher(self.options, own))

    def close(self) -> None:
        self.cleanup.close()

    def judge(self, item: pytest.Item, name: str, options: dict[str, Any]) -> None:
        __tracebackhide__ = True
        try:
            problem = self._gate(item, self._workload(item, name, options))
        except TorchgateError as error:
            problem = str(error)
        if problem:
            pytest.fail(problem, pytrace=False)

    def _workload(self, item: pytest.Item, name: str, options: dict[str, Any]) -> Workload:
        invocation = self.config.invocation_params
        node = f"{item.path}::{item.nodeid.partition('::')[2]}"
        # Coverage would take the tracing hook that finds source lines.
        arguments = ["--no-cov"] if self.config.pluginmanager.hasplugin("pytest_cov") else []
        env = {key: str(value) for key, value in options.get("env", {}).items()}
        return Workload(
            name,
            os.path.relpath(item.path, self.config.rootpath),
            (item.location[1] or 0) + 1,
            **{"timing": False, **options, "env": env},
            pytest=(str(invocation.dir), node, *arguments, *map(str, invocation.args)),
        )

    def _gate(self, item: pytest.Item, workload: Workload) -> str:
        project = Project.open(Path("baselines"), root=self.options.root)
        if workload.device in TPU_DEVICES and _holds_a_tpu():
            return _HELD
        platform = "CPU"
        if workload.device == "xla":
            with suppress(WorkerError):  # Measuring reports it.
                platform = self.launcher.platform("xla", workload.env)
        key = target_for(workload, platform, self.options.variant), workload.name
        updating = self.config.getoption("torchgate_update")
        conflicted: Conflicts = {}
        stored = project.store.get(key, conflicted if updating else None)
        baselines = {key: stored} if stored else {}
        scheduler = Scheduler(
            self.launcher, self.options, self.scratch, baselines, project.policy, to_store=updating
        )
        scheduler.run({key: workload})
        snapshot = Snapshot(SNAPSHOT_VERSION, (scheduler.results[key],))
        if self.config.getoption("torchgate_snapshot"):
            item.user_properties.append((RESULT, results.encode_snapshot(snapshot)))
        run = merge.merge([snapshot], known=project.store.names())
        if updating and not (planned := plan(run, baselines, project.policy, False)).left_out:
            # Another xdist worker's file may differ from this one in case only.
            everything = project.store.read([key[0]], {})
            changes = update.apply(planned, everything, project.store, False, False, conflicted)
            warnings = [line for each in planned.warnings for line in text.alone(each, "!")]
            item.user_properties.append((CHANGES, "\n".join([*changes, *warnings])))
            return "" if planned.complete else "\n".join(warnings)
        report = check.check(run, baselines, project.policy)
        command = f"pytest --torchgate-update {shlex.quote(item.nodeid)}"
        command += f" --torchgate-variant {self.options.variant}" if self.options.variant else ""
        findings = tuple(replace(each, accept=each.accept and command) for each in report.findings)
        return (
            ""
            if report.verdict == "pass"
            else click.unstyle(text.render(replace(report, findings=findings)))
        )


def _holds_a_tpu() -> bool:
    """Only one process can have the chips, and it keeps them until it ends."""
    if xla := sys.modules.get("torch_xla"):
        return bool(xla._XLAC._xla_runtime_is_initialized() and xla.runtime.device_type() == "TPU")
    return any(os.path.realpath(each).startswith(_CHIPS) for each in glob.glob("/proc/self/fd/*"))


class Collector:
    """Gathers results from the tests' reports, which xdist brings to its controller."""

    def __init__(self, root: Path, output: Path | None) -> None:
        self.root = root
        self.output = output
        self.properties: dict[str, list[str]] = {RESULT: [], CHANGES: []}

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        for name, value in report.user_properties if report.when == "teardown" else ():
            if name in self.properties and value:
                self.properties[name].append(str(value))

    def pytest_sessionfinish(self) -> None:
        if self.output:
            snapshots = (
                results.decode_snapshot("pytest", each.encode()) for each in self.properties[RESULT]
            )
            found = sorted((r for each in snapshots for r in each.workloads), key=lambda r: r.key)
            repository = Repository.find(self.root)
            empty = Snapshot(SNAPSHOT_VERSION, (), repository.lookup("HEAD") if repository else "")
            files.write(self.output, results.encode_snapshot(with_results(empty, found)))

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for changes in sorted(self.properties[CHANGES]):
            terminalreporter.write_line(changes)
