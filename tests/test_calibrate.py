"""`torchgate calibrate`, on traces in the form that torch.profiler exports."""

import gzip
import json
from xml.etree import ElementTree

import pytest
import yaml

from torchgate.formats import policy, yaml_edit

HALF = "c10::BFloat16"


def events(number, name, shapes, microseconds, kernel="gemm", values=()):
    own = {"External id": number}
    types = [HALF if each else "Scalar" for each in shapes]
    given = {"Input Dims": shapes, "Input type": types, "Concrete Inputs": list(values)}
    launch = {"grid": [4096, 1, 1], "block": [256, 1, 1]}
    return [
        {"ph": "X", "cat": "cpu_op", "name": name, "dur": 9, "args": own | given},
        {"ph": "X", "cat": "kernel", "name": kernel, "dur": microseconds, "args": own | launch},
    ]


def trace(side=8192, device="NVIDIA H100 80GB HBM3"):
    """Its matmuls run at 500 TFLOP/s, and its sums at 1.5 TB/s."""
    square = [side, side]
    found = [
        *events(1, "aten::mm", [square, square], 2 * side**3 / 500e6),
        *events(2, "aten::add", [square, square, []], 6 * side**2 / 1.5e6, "elementwise_kernel"),
        *events(3, "own::op", [square], 100),
        *events(4, "record_param_comms", [square], 9000, "ncclDevKernel_AllReduce"),
    ]
    return json.dumps({"deviceProperties": [{"name": device}], "traceEvents": found}).encode()


def calibrate(project, data, *options):
    (project.root / "trace").write_bytes(data)
    return project.cli("calibrate", "trace", "--virtual", "h100", *options)


def errors(done):
    return {e.split()[0]: float(e.split()[-1][:-1]) for e in done.out.splitlines() if e[-1] == "%"}


def test_one_trace_corrects_the_chip_for_another(project):
    project.write("torchgate.yml", "# Ours.\nchips:\n  h100:\n    power: 650 W  # In this rack.\n")
    done = calibrate(project, gzip.compress(trace()))
    assert errors(done)["matmul"] < -20 and errors(done)["elementwise"] < -40
    assert "3.9% of the kernels' time could not be priced, most of it in own::op" in done.out
    dots = ElementTree.parse(project.root / "calibration.svg").findall("{*}circle")
    assert len(dots) == 2
    written = (project.root / "torchgate.yml").read_text()
    assert "# Ours." in written and "power: 650 W  # In this rack." in written
    chip = policy.read(project.root / "torchgate.yml").chips["h100"]
    assert (chip.power, [kind for kind, _ in chip.corrections]) == (650, ["elementwise", "matmul"])
    assert abs(errors(calibrate(project, trace(12288), "--dry-run"))["all"]) < 5
    assert (project.root / "torchgate.yml").read_text() == written
    calibrate(project, trace())
    again = policy.read(project.root / "torchgate.yml").chips["h100"].corrections
    assert dict(again) == pytest.approx(dict(chip.corrections), abs=0.002)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "is not a profiler's trace"),
        (gzip.compress(trace())[:-20], "is not a profiler's trace"),
        (b'{"traceEvents": []}', "has no kernels"),
        (trace().replace(b"Input Dims", b"Other"), "record_shapes=True"),
        (trace().replace(b"[4096, 1, 1]", b'"wide"'), "is not a profiler's trace"),
        (trace(device="NVIDIA H200"), "Use --virtual h200"),
    ],
    ids=range(6),
)
def test_a_bad_trace_is_named_and_nothing_is_written(project, data, words):
    done = calibrate(project, data)
    assert words in done.err and "trace" in done.err and "internal" not in done.err
    assert not (project.root / "torchgate.yml").exists()


@pytest.mark.parametrize(
    "text",
    [
        *("", "# Only a comment.", "version: 1", "chips:\n", "chips: {}\n", "{version: 1}"),
        *("\ufeffchips:\r\n  l4: {memory: 22 GiB}\r\n", "chips: {h100: {power: 500 W}}"),
        "chips:\n  h100:\n    corrections:\n      attention: 2\n      matmul: 3\nversion: 1\n",
    ],
)
def test_the_policy_keeps_all_else(text):
    edited = yaml.safe_load(yaml_edit.with_value(text, ("chips", "h100", "corrections"), {"a": 1}))
    before = yaml.safe_load(text) or {}
    assert edited["chips"]["h100"]["corrections"] == {"a": 1}
    assert edited.get("version") == before.get("version")
    assert edited["chips"].keys() == {"h100", *(before.get("chips") or ())}


def test_an_edit_that_an_alias_would_spread_is_refused():
    with pytest.raises(ValueError, match="layout"):
        yaml_edit.with_value("chips: {a: &x {b: 1}, c: *x}", ("chips", "a", "d"), {})
