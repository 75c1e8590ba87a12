"""The pytest plugin, in a pytest of its own."""

import sys

import pytest

TESTS = """
import os, pytest, torch, torch_xla

@pytest.fixture
def x():
    return torch.ones(4).to("xla")

@pytest.mark.parametrize("copy", [1, 2])
def test_step(gate, x, copy):
    powers = iter(range(2, 99))
    def step():
        return x.pow(next(powers) if os.path.exists("slow") else 2)
    gate(step, device="xla", steps=3)

def test_eager(gate):
    gate(lambda: torch.ones(2), name="ones")
"""


def run(project, *options, expect):
    return project.run(sys.executable, "-m", "pytest", "-q", *options, expect=expect)


@pytest.fixture(scope="module")
def recorded(shared_project):
    shared_project.write("pytest.ini", "[pytest]")
    shared_project.write("tests/test_model.py", TESTS)
    done = run(
        shared_project, "-n", "2", "--torchgate-update", "--torchgate-snapshot", "s.json", expect=0
    )
    assert done.out.count("created") == 3
    return shared_project


def test_workers_write_one_snapshot_that_check_accepts(recorded):
    assert sorted(recorded.measured("s.json")) == [
        "ones",
        *(f"tests.test_model.test_step[{n}]" for n in (1, 2)),
    ]
    assert recorded.cli("check", "s.json").code == 0


def test_the_verdict_does_not_depend_on_which_test_warmed_the_caches(recorded):
    recorded.write("slow", "")
    order = [
        f"tests/test_model.py::{name}" for name in ("test_step[2]", "test_eager", "test_step[1]")
    ]
    done = run(recorded, *order, "-rN", expect=1)
    assert "2 failed, 1 passed" in done.out
    assert done.out.count("recompiles on every step, 0 → 3 in 3 steps") == 2
    assert "tests/test_model.py:12" in done.out
    assert "pytest --torchgate-update 'tests/test_model.py::test_step[1]'" in done.out


def test_it_costs_nothing_when_unused(project):
    unused = """
        import sys
        def test_nothing_is_loaded():
            assert "torchgate.pytest_plugin" in sys.modules
            assert not {"torch", "torchgate.cli", "msgspec", "click"} & sys.modules.keys()
    """
    project.write("test_unused.py", unused)
    assert "1 passed" in run(project, expect=0).out
