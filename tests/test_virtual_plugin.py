"""The virtual TPU on real libtpu, under both front ends. The programs are in virtual_scenes.py."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import OFFLINE, ROOT, TORCHTPU_PYTHON, XLA_PYTHON

from torchgate.virtual import build, chips, settings

MIB = 2**20
TRACED = {"moved": 10, "traced": True}
SHARED = {
    "eager": ("train", "v5e-4", {}),
    "eager-traced": ("train", "v5e-4", TRACED),
    "compiled": ("train", "v5e-4", {"compiled": True}),
    "compiled-traced": ("train", "v5e-4", {"compiled": True, **TRACED}),
    "memory": ("memory", "v6e-1", {}),
    "large": ("outgrow", "v5e-1", {"rows": 2**16 + 2**13}),
    "huge": ("outgrow", "v5e-1", {"rows": 2**18}),
}
SCENES = {
    "xla": {
        **SHARED,
        "large-again": SHARED["large"],
        "damaged": ("train", "v5e-4", {"damage": "eager"}),
        "dumping": ("train", "v5e-4", {"flags": {"XLA_FLAGS": "--xla_dump_hlo_as_text"}}),
        "flagged": ("train", "v5e-4", {"flags": {"LIBTPU_INIT_ARGS": "--xla_tpu_enable_flash_attention=true"}}),
        "v4": ("train", "v4-8", {}),
        "pallas": ("pallas", "v5e-1", {}),
        "pallas-moved": ("pallas", "v5e-1", {"moved": 10}),
        "sharded": ("sharded", "v6e-16", {}),
        "megacore": ("sharded", "v4-8", {}),
        "identity": ("identity", "v5p-8", {}),
        "refusal": ("refusal", "v5e-1", {}),
    },
    "tpu": {**SHARED, "tpu7x": ("train", "tpu7x-8", {})},
}  # fmt: skip

both = pytest.mark.parametrize("front_end", ["xla", "tpu"])


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="module")
def seen(cache, tmp_path_factory):
    """Plays every scene. The two front ends start together, and so race to build the plugin."""
    folders = {front_end: tmp_path_factory.mktemp(front_end) for front_end in SCENES}

    def play(front_end):
        python = XLA_PYTHON if front_end == "xla" else TORCHTPU_PYTHON
        script = Path(__file__).with_name("virtual_scenes.py")
        return subprocess.run(
            [*OFFLINE, python, script, front_end, cache, folders[front_end]],
            input=json.dumps(SCENES[front_end]),
            cwd=folders[front_end],
            env={**os.environ, **settings.BEFORE_IMPORT[front_end], "PYTHONPATH": str(ROOT / "checker")},
            capture_output=True,
            text=True,
        ).stderr  # fmt: skip

    with ThreadPoolExecutor() as pool:
        logs = dict(zip(SCENES, pool.map(play, SCENES), strict=True))

    def result(front_end, name):
        path = folders[front_end] / name
        assert path.exists(), logs[front_end]
        return json.loads(path.read_text())

    return result


def test_concurrent_runs_leave_one_plugin_and_whole_entries(seen, cache):
    assert list(cache.glob("*.so")) == [build.plugin(cache)]
    assert not list(cache.glob("programs/*.*"))


@both
@pytest.mark.parametrize("mode", ["eager", "compiled"])
def test_moved_and_traced_code_hits_the_cache_and_has_its_new_lines(seen, front_end, mode):
    plain, traced = seen(front_end, mode), seen(front_end, f"{mode}-traced")
    assert not all(plain["cached"])
    assert traced["keys"] == plain["keys"]
    assert all(traced["cached"])
    # TorchTPU runs ops of its own around a compiled function, which get the line of its `def`.
    own = [11] if (front_end, mode) == ("tpu", "compiled") else []
    assert traced["lines"] == [*own, 12, 13]


@both
def test_the_front_end_counts_a_cached_compile(seen, front_end):
    cold, warm = seen(front_end, "eager"), seen(front_end, "eager-traced")
    assert cold["counted"] == warm["counted"] == cold["compiles"] == warm["compiles"]


def test_a_truncated_entry_is_a_miss_and_is_replaced(seen):
    assert seen("xla", "damaged")["keys"] == seen("xla", "eager")["keys"]
    assert seen("xla", "damaged")["cached"] == [False]
    assert seen("xla", "dumping")["cached"] == [True]


@pytest.mark.parametrize(
    ("front_end", "name"), [("xla", "flagged"), ("xla", "v4"), ("tpu", "tpu7x")]
)
def test_other_flags_or_chips_have_other_keys(seen, front_end, name):
    assert set(seen(front_end, name)["keys"]).isdisjoint(seen(front_end, "eager")["keys"])


def test_moved_pallas_kernels_hit_the_cache(seen):
    first = seen("xla", "pallas")
    assert first["kernels"] >= 3  # forward, and two for the backward pass
    assert seen("xla", "pallas-moved") == {**first, "cached": True}


@both
def test_live_bytes_are_padded_and_donation_adds_none(seen, front_end):
    memory = seen(front_end, "memory")
    padded = 1024 * 136 * 4  # the chip turns the array round, and pads 129 rows to whole tiles
    assert memory["uploaded"]["upload_bytes"] == 1024 * 129 * 4
    assert memory["uploaded"]["live_bytes"] == memory["other"] == padded
    assert (memory["aliased"], memory["growth"]) == (4 * MIB, 0)
    assert memory["peak"] == pytest.approx(4 * MIB + padded, abs=1024)
    assert memory["read"][:2] == [4 * MIB, 0]


@both
@pytest.mark.parametrize(("name", "basis"), [("large", "larger-chip"), ("huge", "signature")])
def test_a_step_that_does_not_fit_carries_on_and_names_a_line(seen, front_end, name, basis):
    found, rows = seen(front_end, name), SHARED[name][2]["rows"]
    size, shape, line = found["largest"]
    assert (found["basis"], found["shape"]) == (basis, [rows, 128])
    assert found["used"] >= size > found["available"] == chips.parse("v5e-1").capacity
    assert (size, shape) == (rows * rows * 4, f"f32[{rows},{rows}]")
    assert line in (10, 11)


def test_a_program_that_does_not_fit_is_cached(seen):
    assert seen("xla", "large-again") == {**seen("xla", "large"), "cached": True}


@pytest.mark.parametrize(("name", "devices"), [("sharded", 16), ("megacore", 4)])
def test_spmd_sees_every_device_and_each_holds_a_share(seen, name, devices):
    expected = {"devices": devices, "live": 8 * MIB // devices, "talks": True, "value": 0}
    assert seen("xla", name) == expected


def test_torch_xla_sees_the_chip_and_picks_its_flags(seen):
    found = seen("xla", "identity")
    assert (found["kind"], found["limit"]) == ("TPU v5", chips.parse("v5p-8").capacity)
    assert "--xla_enable_async_all_gather=true" in found["flags"].split()


def test_a_slot_that_is_left_out_names_itself(seen):
    expected = "PJRT_CopyToDeviceStream_Destroy is unimplemented on the virtual TPU"
    assert seen("xla", "refusal") == expected
