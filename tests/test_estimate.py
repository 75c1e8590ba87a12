"""The timeline and the kernels' costs, with no torch."""

import zlib
from dataclasses import replace

import pytest
import yaml
from harness import ROOT
from hypothesis import given
from hypothesis import strategies as st

from torchgate.estimate import REVISION, timeline
from torchgate.estimate.events import ALL_STREAMS, Cost, Event, Kind
from torchgate.estimate.gpu import transfers
from torchgate.estimate.gpu.costs import Costs
from torchgate.estimate.gpu.kernels import Attention, Convolution, Grid, Matmul, Sweep, Traffic
from torchgate.formats import chips

CHIPS = chips.listed()
H100 = Costs(CHIPS["h100"])
GIB = 1 << 30


def host(seconds, place="host"):
    return Event(Kind.HOST, Cost("op", seconds), place)


def kernel(seconds, stream=0, place="kernel"):
    return Event(Kind.LAUNCH, Cost("kernel", seconds, "compute"), place, stream)


def copy(seconds, stream):
    return Event(Kind.LAUNCH, Cost("upload", seconds, "bus", "uploads", cores=0), "copy", stream)


def sync(stream=ALL_STREAMS, marker=0):
    return Event(Kind.SYNC, Cost("wait", 0, cause="syncs"), "sync", stream, marker)


def waits(stream, other, marker):
    return Event(Kind.RECORD, stream=other, marker=marker), Event(
        Kind.WAIT, stream=stream, marker=marker
    )


def figures(*events):
    return timeline.estimate([events]).figures


def test_the_slower_of_host_and_device_bounds_a_step_that_never_waits():
    assert figures(host(1), kernel(5))["step_time.compute"] == 5
    found = figures(host(10), kernel(8))
    assert (found["step_time"], found["step_time.host"], found["device_time"]) == (10, 10, 8)


def test_a_sync_costs_the_overlap_that_it_ends_and_a_second_one_nothing():
    step = host(2), kernel(5)
    once, twice = figures(*step, sync()), figures(*step, sync(), sync())
    assert (once["step_time"], once["exposed_time.syncs"]) == (7, 2)
    assert twice == once


def test_waiting_for_an_earlier_marker_leaves_the_device_busy():
    marked = host(1), kernel(5), Event(Kind.RECORD, marker=1), kernel(5)
    assert figures(*marked, sync(marker=1))["step_time"] == 10
    assert figures(*marked, sync(stream=0))["step_time"] == 11


def test_a_copy_is_hidden_only_on_a_stream_of_its_own():
    def step(stream):
        return figures(*waits(0, stream, 1), *waits(stream, 0, 2), copy(3, stream), kernel(4))

    assert step(7)["step_time"] == 4 and "exposed_time.uploads" not in step(7)
    assert (step(0)["step_time"], step(0)["exposed_time.uploads"]) == (7, 3)


def test_two_streams_do_not_double_the_cores():
    assert figures(kernel(4, 1), kernel(3, 2))["step_time"] == 7
    assert figures(kernel(3, 2), kernel(4, 1), sync())["step_time"] == 7


def test_the_host_cannot_run_ahead_without_limit():
    burst = [kernel(1)] * 3024
    assert figures(*burst, host(2000))["step_time"] == 4000


_SECONDS, _STREAM = st.integers(1, 50), st.integers(0, 2)
_EVENT = st.one_of(
    st.builds(host, _SECONDS),
    st.builds(kernel, _SECONDS, _STREAM),
    st.builds(copy, _SECONDS, _STREAM),
    st.builds(sync, _STREAM),
    st.builds(
        lambda stream, marker: Event(Kind.RECORD, stream=stream, marker=marker), _STREAM, _STREAM
    ),
    st.builds(
        lambda stream, marker: Event(Kind.WAIT, stream=stream, marker=marker), _STREAM, _STREAM
    ),
)


@given(st.lists(_EVENT, max_size=30))
def test_a_step_is_the_sum_of_its_parts_and_no_longer_than_all_its_work(events):
    found = timeline.estimate([events])
    step = found.figures["step_time"]
    parts = [n for name, n in found.figures.items() if name.startswith("step_time.")]
    assert sum(parts) == pytest.approx(step) == sum(found.places.values())
    assert step <= found.figures["host_time"] + found.figures["device_time"]
    assert all(n >= 0 for n in found.figures.values())


def square(side, precision="half", **fields):
    return Matmul(1, side, side, side, precision, Traffic(6 * side**2), **fields)


@pytest.mark.parametrize(
    "chip", [each for each in CHIPS.values() if each.rates], ids=lambda c: c.name
)
def test_large_kernels_come_near_the_data_sheet_and_never_pass_it(chip):
    costs = Costs(chip)
    assert 1 <= costs.of(square(16384)).seconds / (2 * 16384**3 / chip.flops) < 2.5
    add = Sweep("add", "elementwise", GIB, Traffic(12 * GIB, 8 * GIB))
    assert 1 <= costs.of(add).seconds / (12 * GIB / chip.bandwidth) < 1.4


def test_precision_alignment_and_waves_price_a_matmul():
    half, tf32, full = (H100.of(square(8192, each)) for each in ("half", "tf32", "float32"))
    assert (tf32.seconds / half.seconds, full.seconds / tf32.seconds) == pytest.approx(
        (2, 7.4), 0.02
    )
    assert (full.cause, full.least) == ("float32", tf32.seconds)
    odd = H100.of(square(8192, alignment=2))
    assert odd.seconds > 2 * half.seconds and odd.least == half.seconds
    wave = Matmul(132, 128, 8192, 128, "half", Traffic(0))
    assert H100.of(replace(wave, batch=133)).seconds > 1.2 * H100.of(wave).seconds


def test_layout_masks_and_the_cache_change_a_kernels_time():
    last = Convolution(256 * 56 * 56, 9, 1, 64, 64, "half", Traffic(200 << 20), True, True)
    first = H100.of(replace(last, is_channels_last=False))
    assert first.cause == "layout" and first.seconds > first.least == H100.of(last).seconds
    full = Attention("flash", 64, 8192, 8192, 128, False, False, "half", Traffic(0))
    assert H100.of(replace(full, is_causal=True)).seconds / H100.of(full).seconds == pytest.approx(
        0.5, 0.02
    )
    costs = Costs(CHIPS["rtx4090"])
    assert costs.gpu.memory(Traffic(8 << 20)) < costs.gpu.memory(Traffic(8 << 20, 8 << 20)) / 1.5


def collective(call, ranks, local, size=8 * GIB, chip="h200"):
    return transfers.collective(Costs(CHIPS[chip]).gpu, call, size, ranks, local).seconds


def test_collectives_follow_their_algorithm_and_the_slowest_link():
    gather = collective("ncclAllGather", 8, 8)
    assert gather == pytest.approx(8 * GIB * 7 / 8 / 360e9, 0.05)
    # One GPU of each host has one network card, where all eight have eight.
    assert collective("ncclAllGather", 16, 1) > 6 * collective("ncclAllGather", 128, 8)
    assert collective("ncclAllGather", 8, 1) > 7 * gather
    assert collective("ncclAllGather", 8, 8, chip="h100-pcie") > 10 * gather


def test_the_switches_reduce_for_a_whole_host_and_small_messages_are_slower():
    def gain(ranks, **more):
        both = (
            collective(call, ranks, ranks, **more) for call in ("ncclAllGather", "ncclAllReduce")
        )
        return 2 * next(both) / next(both)

    assert (gain(4), gain(8, chip="a100")) == pytest.approx((1, 1), 0.02)
    assert gain(8) > 1.15
    assert collective("ncclAllGather", 8, 8, 2 << 20) > 3 * collective("ncclAllGather", 8, 8) / 4096


def test_a_power_limit_slows_matmuls_and_not_memory():
    limited = Costs(replace(CHIPS["h100"], power=500))
    add = Sweep("add", "elementwise", GIB, Traffic(12 * GIB))
    assert limited.of(add).seconds == H100.of(add).seconds
    assert 1.1 < limited.of(square(8192)).seconds / H100.of(square(8192)).seconds < 1.4


def test_int8_has_its_own_rate_and_a_missing_type_takes_a_slower_one():
    def over_half(chip, precision):
        costs = Costs(CHIPS[chip])
        return costs.of(square(8192, precision)).seconds / costs.of(square(8192)).seconds

    assert over_half("a100", "int8") < 0.7 < 1 == over_half("a100", "float8")
    assert over_half("b300", "int8") > 10 < over_half("t4", "bfloat16")


def test_a_kernel_with_few_threads_pays_for_the_idle_chip():
    wide = Sweep("cumsum", "scan", 1 << 25, Traffic(1 << 28), grids=(Grid(4096, 1 << 21),))
    narrow = H100.of(replace(wide, grids=(Grid(1, 8),)))
    assert narrow.cause == "idle" and narrow.seconds > 100 * narrow.least
    assert (H100.of(wide).cause, H100.of(wide).seconds) == ("", narrow.least)


@pytest.mark.parametrize("name", chips.families())
def test_each_number_of_a_chip_has_one_source(name):
    entry = yaml.safe_load((chips.FOLDER / f"{name}.yaml").read_text())
    cited = [field for each in entry.pop("sources") for field in each["fields"]]
    assert sorted(cited) == sorted(entry.keys() - {"label", "timed_as"})


def test_a_chips_digest_follows_its_prices_alone():
    own = CHIPS["h100"]
    assert replace(own, name="ours", memory=1).digest == own.digest
    changes = {"bandwidth": 1}, {"power": 500}, {"corrections": (("matmul", 1.1),)}
    assert len({own.digest, *(replace(own, **each).digest for each in changes)}) == 4


def test_a_change_to_the_model_comes_with_a_new_revision():
    """Otherwise an upgrade would fail unchanged code. Raise REVISION, and add its digest here."""
    files = sorted((ROOT / "checker/torchgate/estimate").rglob("*.py"))
    digest = zlib.crc32(b"".join(each.read_bytes() for each in files))
    assert {1: 479877621, 2: 4272655831, 3: 2746027930, 4: 894995787}.get(REVISION) == digest
