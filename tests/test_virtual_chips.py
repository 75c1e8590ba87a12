"""Accelerator types, and the parts of the virtual TPU that need no libtpu."""

import pytest

from torchgate.virtual import build, chips, libtpu
from torchgate.virtual.errors import VirtualTpuError


@pytest.mark.parametrize(
    ("name", "canonical", "chip_count", "devices", "topology"),
    [
        ("v4-8", "v4-8", 4, 4, "2x2x1"),
        ("v5litepod-1", "v5e-1", 1, 1, "1x1"),
        ("V5E-8", "v5e-8", 8, 8, "2x4"),
        ("v5p-512", "v5p-512", 256, 256, "4x8x8"),
        ("v6e-256", "v6e-256", 256, 256, "16x16"),
        ("tpu7x-8", "tpu7x-8", 4, 8, "2x2x1"),
    ],
)
def test_a_name_counts_cores_or_chips(name, canonical, chip_count, devices, topology):
    found = chips.parse(name)
    assert (found.name, found.chips) == (canonical, chip_count)
    assert (found.devices, found.topology) == (devices, topology)


@pytest.mark.parametrize(
    ("name", "nearest"),
    [("v6e-12", "v6e-16, v6e-8"), ("v6-16", "v6e-16"), ("v5p-9999", "v5p-512"), ("v6e-0", "v6e-1")],
)
def test_an_unknown_type_lists_the_nearest(name, nearest):
    with pytest.raises(ValueError, match=f"The nearest are {nearest}"):
        chips.parse(name)


def test_a_roomier_slice_has_as_many_devices():
    assert chips.roomier(chips.parse("v6e-16")).name == "v5p-32"
    assert chips.roomier(chips.parse("v5p-8")) is None


def install(folder, **versions):
    for name, version in versions.items():
        info = folder / f"{name}-{version}.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")


@pytest.mark.parametrize(
    ("front_end", "slice", "versions", "advice"),
    [
        ("xla", "v5e-1", {}, "pip install torch_xla"),
        ("xla", "v5e-1", {"torch_xla": "2.9.0"}, "libtpu==0.0.24"),
        ("xla", "v5e-1", {"torch_xla": "2.9.0", "libtpu": "0.0.21"}, "libtpu==0.0.24"),
        ("xla", "v5e-1", {"torch_xla": "2.9.0", "libtpu": "0.0.55"}, "libtpu==0.0.24"),
        ("xla", "v5e-1", {"torch_xla": "2.9.0", "libtpu": "0.0.24"}, "--force-reinstall"),
        ("xla", "tpu7x-8", {"torch_xla": "2.9.0", "libtpu": "0.0.24"}, "use TorchTPU"),
        ("tpu", "v5e-1", {"torch_tpu": "0.2.0", "libtpu": "0.0.24"}, "libtpu==0.0.55"),
    ],
)
def test_an_unusable_installation_names_the_fix(tmp_path, front_end, slice, versions, advice):
    install(tmp_path, **versions)
    with pytest.raises(VirtualTpuError) as raised, pytest.MonkeyPatch.context() as patch:
        patch.setattr("sys.path", [str(tmp_path)])
        libtpu.find(front_end, chips.parse(slice))
    assert advice in raised.value.advice


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false"])
def test_a_missing_or_broken_compiler_names_the_fix(tmp_path, monkeypatch, compiler):
    monkeypatch.setenv("CXX", compiler)
    with pytest.raises(VirtualTpuError) as raised:
        build.plugin(tmp_path)
    assert compiler in raised.value.problem
    assert "apt-get install g++" in raised.value.advice
