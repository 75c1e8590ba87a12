"""Baselines, policies and snapshots as people save, edit and break them."""

import json
from dataclasses import replace
from pathlib import Path

import jsonschema
import pytest
import yaml
from builders import baseline_of, result, site, snapshot, timed
from harness import ROOT
from hypothesis import given
from hypothesis import strategies as st

from torchgate.formats import baseline, make_schemas, policy, results, store
from torchgate.formats.document import schema
from torchgate.model.baseline import Acceptance, Baseline, Build
from torchgate.model.errors import InputError
from torchgate.model.policy import Policy, Tolerance

BASELINE = """\
version: 1
workload: detect
recorded_with: {device: CPU, devices: 1, torch: 2.10, torch_xla: 2.9.0}
steps: 8
counters: {compiles: 0, executions: 16, host_syncs: 8}
fallback_ops: {"torchvision::nms": 8}
sites: ["model/boxes.py:suppress torchvision::nms"]   # file, function and op
timing:
  - {machine: AMD EPYC 7763, python: 3.10, torch: 2.9.0, median: 2.19 us, iqr: 9 ns}
accepted: {metric: timing, ratio: 1.08}
"""


def decode(text):
    data = text if isinstance(text, bytes) else text.encode()
    return baseline.decode("b.yaml", data, "xla-cpu", "detect")


def test_a_short_baseline_reads_whole():
    read = decode(BASELINE)
    assert read.fallback_ops == {"torchvision::nms": 8}
    assert read.packages == {"torch": "2.10", "torch_xla": "2.9.0"}
    assert read.timing[0].build == Build("AMD EPYC 7763", "3.10", "2.9.0")
    assert (read.timing[0].median, read.timing[0].iqr) == (2.19e-6, 9e-9)
    assert (read.sites[0].place, read.sites[0].op) == (
        "model/boxes.py:suppress",
        "torchvision::nms",
    )
    assert read.accepted == (Acceptance("timing", 1.08),)
    assert decode(baseline.encode(read)) == read


@pytest.mark.parametrize(
    "saved",
    [
        BASELINE.replace("\n", "\r\n").encode(),
        BASELINE.encode("utf-8-sig"),
        BASELINE.encode("utf-16"),
        f"---\n{BASELINE}...\n",
        *(
            BASELINE.replace("2.19 us", typed)
            for typed in (
                "2.19us",
                "2.19 µs",
                "2.19 \u03bcs",
                "2.19\xa0us",
                "2.19e-6",
                "219e-8",
                "2190 ns",
            )
        ),
    ],
)
def test_saved_and_typed_forms_read_alike(saved):
    assert decode(saved) == decode(BASELINE)


BOMB = "a: &a [x, x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{new}: &{new} [{', '.join([f'*{old}'] * 10)}]\n"
    for old, new in zip("abcdef", "bcdefg", strict=True)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASELINE + "steps: 9\n", "b.yaml:11: duplicate key 'steps', also on line 4"),
        (BASELINE.replace("steps: 8", "<<<<<<< HEAD\nsteps: 8"), "b.yaml:4: has a merge-conflict"),
        (
            BASELINE.replace("counters", "countres"),
            "b.yaml:5: countres: unknown key; did you mean 'counters'",
        ),
        (
            BASELINE.replace("median", "mediam"),
            "b.yaml:9: timing[0].mediam: unknown key; did you mean 'median'",
        ),
        (
            BASELINE.replace("ratio", "ration"),
            "b.yaml:10: accepted.ration: unknown key; did you mean 'ratio'",
        ),
        (BASELINE.replace("16", ".nan"), "b.yaml:5: .nan is not a finite number"),
        (BASELINE.replace("16", "1e999"), "b.yaml:5: 1e999 is not a finite number"),
        (BASELINE.replace("2.19 us", "NaN"), "b.yaml:9: NaN is not a finite number"),
        (
            BASELINE.replace("2.19 us", "'2,19 us'"),
            "b.yaml:9: timing[0].median: '2,19 us' is not a number",
        ),
        (BASELINE.replace("2.19 us", "2 parsecs"), "unknown unit"),
        (BASELINE.replace("2.19 us", "1e308 min"), "out of range"),
        (BASELINE.replace("2.19 us", "0"), "must be more than 0"),
        (BASELINE.replace("16", ""), "b.yaml:5: counters.executions"),
        (BASELINE.replace("version: 1", "version: 2\nfuture: 1"), "b.yaml:1: version: 2 is newer"),
        ("", "is not a baseline: it is empty"),
        (BASELINE.replace("version: 1", "version: '1'"), "a number takes no quotes"),
        (BASELINE.replace("version: 1", "version:\xa01"), "no-break space"),
        ("version: 1\ncounters:\n\tcompiles: 0\n", "b.yaml:3: is not valid YAML"),
        ("version: 1\nnote: caf\xe9\n".encode("latin-1"), "b.yaml:2: is not UTF-8"),
        (BOMB, "b.yaml:5: expands past the limit of 100,000 values"),
        ("a: &a [*a]", "names no anchor"),
        ("[" * 40 + "]" * 40, "nested deeper than the limit"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_bad_baseline_is_refused_with_its_place(text, message):
    with pytest.raises(InputError) as raised:
        decode(text)
    assert message in str(raised.value)


def test_what_update_writes_meets_the_published_schema():
    full = baseline_of(result(sites=(site(3, "x.item()", host_syncs=8),), timing=timed(1e-6)))
    full = replace(
        full, note="slow: see the ticket", accepted=(Acceptance("timing", 1.1, "123e4"),)
    )
    text = baseline.encode(full)
    jsonschema.validate(yaml.safe_load(text), schema("baseline"))
    assert baseline.decode("b", text.encode(), full.target, "") == full


@pytest.mark.parametrize("kind", ["baseline", "policy", "report", "snapshot"])
def test_schemas_are_valid_and_match_the_types(kind):
    assert schema(kind) == json.loads(make_schemas.generate(kind)), "run `make schemas`"
    jsonschema.Draft202012Validator.check_schema(schema(kind))


names = st.text(min_size=1, max_size=200).filter(lambda name: name.isprintable() and name.strip())


@given(names | st.sampled_from(["../../x", "..", "/etc/passwd", "a\\b", "NUL", "null", "1e3", "~"]))
def test_any_name_stays_in_its_folder_and_reads_back(name):
    file = store.file_name(name)
    assert Path(file).name == file and not file.startswith(".") and len(file.encode()) < 255
    text = baseline.encode(Baseline(name, "cpu"))
    assert store.decode(Path("baselines/cpu", file), text.encode()).key == ("cpu", name)


def test_names_that_differ_in_case_are_refused():
    store.refuse_collisions([("cpu", "a/b"), ("cpu", "a%2Fb"), ("xla-cpu", "A/b")])
    with pytest.raises(InputError, match="case-insensitive"):
        store.refuse_collisions([("cpu", "Train"), ("cpu", "train")])


@pytest.mark.parametrize(
    "text", ["", "# nothing yet\n", "\ufeff", "---\n", "tolerances:\n  # flops: 1%\n"]
)
def test_an_empty_policy_is_the_default(text):
    assert policy.decode("p", text.encode()) == Policy()


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("flops: 10%", Tolerance(relative=0.1)),
        ("flops: 10 %", Tolerance(relative=0.1)),
        ("flops: 1e-6", Tolerance(relative=1e-6)),
        ("host_syncs: 2", Tolerance(absolute=2)),
        ("memory: 64 KiB", Tolerance(absolute=65536)),
        ("timing: 50 ns", Tolerance(absolute=5e-8)),
    ],
)
def test_tolerances(entry, expected):
    read = policy.decode("p", f"tolerances:\n  {entry}\n".encode())
    assert list(read.project.tolerances.values()) == [expected]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tolerance: {}", "p:1: tolerance: unknown key; did you mean 'tolerances'"),
        (
            "tolerances:\n  host_sync: 1",
            "p:2: tolerances.host_sync: unknown metric or rule; did you mean 'host_syncs'",
        ),
        ("tolerances: {Timing: 5%}", "did you mean 'timing'"),
        ("tolerances: {timing: 5}", "needs a unit"),
        ("severities: {timing: fial}", "did you mean 'fail'"),
        (
            "workloads:\n  a:\n    alow_fallbacks: [x]",
            "p:3: workloads.a.alow_fallbacks: unknown key",
        ),
        ("workloads:\n  *_step: {}", "in quotes"),
        (
            "expect:\n- unchanged: 'aten::('",
            "p:2: expect[0]: 'aten::(' is not a regular expression",
        ),
        ("expect:\n- {changed: a, at_most: 1}", "give one of"),
        ("expect: [{changed: 'a{99999999999}'}]", "is not a regular expression"),
        ("version: 2", "newer"),
    ],
)
def test_a_bad_policy_is_refused_with_its_place(text, message):
    with pytest.raises(InputError) as raised:
        policy.decode("p", text.encode())
    assert message in str(raised.value)


def test_later_globs_win_and_anchors_merge():
    text = "workloads:\n  '*': &all {tolerances: {flops: 1%}}\n  'a[n=*]': {<<: *all, tolerances: {flops: 2%}}"
    read = policy.decode("p", text.encode())
    assert [read.settings(name).tolerance("flops").relative for name in ("b", "a[n=1]")] == [
        0.01,
        0.02,
    ]


SNAPSHOT = json.dumps(
    json.loads(results.encode_snapshot(snapshot(result(timing=timed(0.5))))), indent=1
)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (SNAPSHOT[:900], "looks truncated"),
        (SNAPSHOT.replace("0.5,", "NaN,"), "NaN is not a finite number"),
        (SNAPSHOT.replace("0.5,", "1e999,"), "workloads[0].timing.rounds[0].samples[0]"),
        (SNAPSHOT.replace('"version": 1', '"version": 1, "version": 1'), "s.json:2: duplicate key"),
        (SNAPSHOT.replace('"version": 1', '"version": 9'), "is newer"),
        (SNAPSHOT.replace("fallback_ops", "fallback_op"), "did you mean 'fallback_ops'"),
        (SNAPSHOT.replace('"target": "xla-cpu"', '"target": "../x"'), "workloads[0].target"),
        ('{"version": 1, "verdict": "pass", "findings": []}', "is a report, not a snapshot"),
        ("[" * 100_000, "past the limits"),
        ("", "is empty"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_bad_snapshot_exits_2(project, data, message):
    project.write("s.json", data.encode())
    done = project.cli("check", "s.json")
    assert (done.code, done.out) == (2, "")
    assert done.err.startswith("error: s.json") and message in done.err


def test_a_snapshot_saved_by_powershell_reads_alike():
    saved = SNAPSHOT.replace("\n", "\r\n").encode("utf-16")
    assert results.decode_snapshot("s", saved) == results.decode_snapshot("s", SNAPSHOT.encode())


def test_a_file_past_the_size_limit_is_refused(project):
    project.write("torchgate.yml", "#" * (2 << 20))
    done = project.cli("check", project.snapshot(snapshot(result())))
    assert done.code == 2 and "torchgate.yml: is larger than the limit of 1.00 MiB" in done.err


def without_additions(new, old):
    """Fields that later releases added must be empty."""
    if isinstance(old, dict):
        assert not any(new[key] for key in new.keys() - old.keys())
        return {key: without_additions(new[key], old[key]) for key in old}
    if isinstance(old, list):
        return [without_additions(*each) for each in zip(new, old, strict=True)]
    return new


def test_files_of_format_version_1_still_open():
    folder = ROOT / "tests/data/version1"
    old = results.read_snapshot(folder / "snapshot.json")
    stored = json.loads((folder / "snapshot.json").read_text())
    assert without_additions(json.loads(results.encode_snapshot(old)), stored) == stored
    for path in folder.glob("baselines/*/*.yaml"):
        assert baseline.encode(store.decode(path, path.read_bytes())) == path.read_text()
    assert store.Store(folder / "baselines").read().keys() == {each.key for each in old.workloads}
    assert policy.read(folder / "torchgate.yml").required_targets == ("cpu", "xla-cpu")


@pytest.mark.parametrize(
    "rate",
    [
        "400 Gb/s",
        "400Gbps",
        "400 gbps",
        "400 Gbit/s",
        "0.4 Tbits/sec",
        "50 GB/s",
        "50 GBps",
        "50 gb/s",
        "50 GB",
    ],
)
def test_a_rate_in_bits_is_read_as_bits(rate):
    text = f"chips:\n  h100: {{network: {rate}, memory: 80 Gb}}"
    chip = policy.decode("p", text.encode()).chips["h100"]
    assert (chip.rates.network, chip.memory) == (50e9, 80e9)
