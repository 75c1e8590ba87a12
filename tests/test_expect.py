"""`torchgate.expect` in this process, on real torch_xla."""

import sys

import pytest

import torchgate


@pytest.fixture(scope="module")
def torch():
    import torch
    import torch_xla  # noqa: F401

    return torch


@pytest.fixture
def x(torch):
    return torch.arange(6.0).to("xla")


def test_a_fallback_is_named_with_its_line(torch, x):
    with pytest.raises(AssertionError) as raised, torchgate.expect(fallbacks=["aten::median"]):
        x.median()
        torch.unique(x)
    first, place, _ = str(raised.value).splitlines()
    assert first == "aten::_unique2 fell back to the CPU once"
    assert "test_expect.py:" in place and place.endswith("torch.unique(x)")


def test_limits(x):
    with torchgate.expect(fallbacks=[], host_syncs=1) as block:
        x.sum().item()
    assert block.counts["host_syncs"] == 1
    message = r"host syncs: 2, but at most 1 expected\n.*x\.cpu\(\)"
    with pytest.raises(AssertionError, match=message), torchgate.expect(host_syncs=1):
        [x.cpu() for _ in range(2)]


def test_work_that_is_pending_at_the_end_counts(x):
    with pytest.raises(AssertionError, match="compiles: 1"), torchgate.expect(compiles=0):
        kept = x.pow(3.0625)
    with torchgate.expect(compiles=0, executions=1):
        again = x.pow(3.0625)
    assert kept.tolist() == again.tolist()


def test_patterns_understand_symint(torch, x):
    with torchgate.expect(changed="xla::empty", unchanged="aten::.*", exceptions="aten::median"):
        torch.empty(1, device=x.device)
        x.median()
    with (
        pytest.raises(AssertionError, match=r"xla::empty rose by 1.*\n.*torch\.empty"),
        torchgate.expect(unchanged="xla::empty"),
    ):
        torch.empty(1, device=x.device)
    with (
        pytest.raises(AssertionError, match="no counter that matches xla::mm"),
        torchgate.expect(changed="xla::mm"),
    ):
        x + x


def test_a_compile_inside_the_block_hides_nothing_and_is_not_disturbed(torch, x):
    compiled = torch.compile(lambda h: h.cos() + h, backend="openxla")
    with (
        pytest.raises(AssertionError, match="aten::median") as raised,
        torchgate.expect(fallbacks=[], graph_breaks=0),
    ):
        x.median()
        compiled(x)
    assert "graph breaks" not in str(raised.value)


def test_on_cpu(torch):
    values = torch.ones(3)
    compiled = torch.compile(lambda h: h.sin(), backend="eager")
    with torchgate.expect(device="cpu", host_syncs=0, compiles=1, graph_breaks=0) as block:
        compiled(values)
    assert block.counts["compiles"] == 1
    with (
        pytest.raises(AssertionError, match="aten::nonzero"),
        torchgate.expect(device="cpu", host_syncs=0),
    ):
        values.nonzero()
    with (
        pytest.raises(AssertionError, match="cannot be counted on cpu"),
        torchgate.expect(device="cpu", executions=0),
    ):
        pass


def test_the_blocks_own_error_passes_through_and_hooks_are_removed(x):
    before = sys.gettrace()
    with pytest.raises(KeyError), torchgate.expect(host_syncs=0):
        raise KeyError(x.sum().item())
    assert sys.gettrace() is before
