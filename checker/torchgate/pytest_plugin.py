"""The pytest plugin. Until a test asks for `gate`, it imports nothing but pytest."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

_ENVIRON = pytest.StashKey[dict[str, str]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("torchgate")
    group.addoption(
        "--torchgate-update", action="store_true", help="write baselines instead of checking them"
    )
    group.addoption(
        "--torchgate-snapshot", metavar="FILE", help="also write what was measured to this snapshot"
    )
    group.addoption(
        "--torchgate-variant", metavar="NAME", default="", help="keep this setup's baselines apart"
    )


def pytest_configure(config: pytest.Config) -> None:
    # Taken now, so that no test's changes to the environment reach another's measurement.
    config.stash[_ENVIRON] = dict(os.environ)
    path = config.getoption("torchgate_snapshot")
    if (path or config.getoption("torchgate_update")) and not hasattr(config, "workerinput"):
        from torchgate.cli.testing import Collector

        output = Path(config.invocation_params.dir, path) if path else None
        config.pluginmanager.register(Collector(config.rootpath, output))


@pytest.fixture(scope="session")
def _torchgate_fixture(pytestconfig: pytest.Config, request: pytest.FixtureRequest) -> Any:
    from torchgate.cli.testing import GateFixture

    fixture = GateFixture(pytestconfig, pytestconfig.stash[_ENVIRON])
    request.addfinalizer(fixture.close)
    return fixture


@pytest.fixture
def gate(request: pytest.FixtureRequest) -> Callable[..., None]:
    """`gate(step, device="cpu")` fails the test if `step` costs more than its baseline.

    `gate(setup=function)` takes a function that returns the step, and calls it only where the
    step is measured, so that pytest's process need not open the device.

    It also takes name, warmup, steps, timeout, timing and env. The test is
    run again in a new process up to this call, so caches are cold whichever tests ran before.
    """
    path, _, node = request.node.nodeid.partition("::")
    default = ".".join([*Path(path).with_suffix("").parts, node.replace("::", ".")])
    catcher: Any = request.config.pluginmanager.get_plugin("torchgate-step")
    used: set[str] = set()

    def check(step: Any = None, *, setup: Any = None, name: str = default, **options: Any) -> None:
        __tracebackhide__ = True
        if step is not None and setup is not None:
            raise TypeError("gate() takes either the step function or setup=, not both")
        if not callable(given := step if setup is None else setup):
            raise TypeError(f"gate() takes a function, not {type(given).__name__}")
        if name in used:
            raise ValueError("give each gate() call of one test its own name=")
        used.add(name)
        if catcher is None:
            request.getfixturevalue("_torchgate_fixture").judge(request.node, name, options)
        elif catcher.offer(name, setup or (lambda: step)):
            pytest.skip("measured")

    return check
