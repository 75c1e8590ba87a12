"""Stubs keep shapes, lengths and counts, hold none of the user's content, and are used everywhere."""

import base64
import json
import pickle
import random
import shutil
import struct
import zlib

import numpy
import pyarrow.parquet
import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from harness import Project
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from test_private_files import BOTH, MACHINES

from torchgate.measure.trial import Trial, untracked_data
from torchgate.model.messages import ExpandStub, MakeStub
from torchgate.stubs import expanding, making, pickles

SECRET = "hunter2secret"
NUMBER = 0.123456789


def round_trip(path, known=()):
    """The made-up file, once the stub has been searched for the user's content."""
    made = making.make(MakeStub(str(path), known, ()))
    assert not made.problem
    held = made.text.encode()
    for like in (
        each for entry in json.loads(made.text)["files"] for each in expanding.descriptions(entry)
    ):
        held += json.dumps(like).encode()
        held += (
            zlib.decompress(base64.b64decode(like["binary"]["layout"])) if "binary" in like else b""
        )
    for own in (
        SECRET.encode(),
        str(NUMBER).encode(),
        *(struct.pack(f, NUMBER) for f in ("<f", "<d", ">d")),
    ):
        assert own not in held
    assert len(made.text) < 100_000
    stub, target = path.with_name("own.stub"), path.parent / "made-up" / path.name
    stub.write_text(made.text)
    assert expanding.expand(ExpandStub(str(stub), str(target))) == ""
    return target


def described(tensors):
    return {name: (each.shape, each.dtype) for name, each in tensors.items()}


TENSORS = {
    "large": torch.full((1024, 1024), NUMBER),
    "small": torch.full((8,), NUMBER).bfloat16(),
    "labels": torch.arange(3, 1003) % 7 + 3,
    "mask": torch.ones(5, dtype=torch.bool),
}


def test_safetensors(tmp_path):
    safetensors.torch.save_file(TENSORS, file := tmp_path / "w.safetensors", {"by": SECRET})
    made_up = safetensors.torch.load_file(own := round_trip(file))
    assert described(made_up) == described(TENSORS) and own.stat().st_blocks * 512 < 1 << 20
    assert set(made_up["labels"].tolist()) == set(range(3, 10))
    assert made_up["small"].min() > 0 and made_up["small"].max() < 0.1


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_checkpoint_keeps_its_settings(tmp_path, protocol):
    model = torch.nn.Sequential(*(torch.nn.Conv1d(2, 2, 1) for _ in range(20)))
    optimizer = torch.optim.Adam(model.parameters())
    saved = {
        "tensors": TENSORS,
        "model": model,
        "optimizer": optimizer.state_dict(),
        "settings": {"layers": 12, "dataset": "openwebtext", "token": SECRET},
        "losses": [(NUMBER, "é" + SECRET)] * 20,
        "words": {f"{SECRET}{n}": n for n in range(1100)},
        "array": numpy.full(100, NUMBER),
        "generator": torch.get_rng_state(),
    }
    torch.save(saved, file := tmp_path / "last.ckpt", pickle_protocol=protocol)
    for mmap in (False, True):
        made_up = torch.load(round_trip(file, ("openwebtext",)), weights_only=False, mmap=mmap)
    assert described(made_up["tensors"]) == described(TENSORS)
    assert made_up["model"](torch.ones(2, 3)).isfinite().all()
    optimizer.load_state_dict(made_up["optimizer"])
    assert [made_up["settings"][key] for key in ("layers", "dataset")] == [12, "openwebtext"]
    assert (len(made_up["losses"]), len(made_up["words"]), made_up["array"].shape) == (
        20,
        1100,
        (100,),
    )
    torch.Generator().set_state(made_up["generator"].clone())


@given(
    st.recursive(
        st.none() | st.integers() | st.floats() | st.text() | st.binary(),
        lambda own: st.lists(own) | st.tuples(own, own) | st.dictionaries(st.text(), own),
    ),
    st.sampled_from([2, 3, 4, 5]),
)
def test_any_pickle_still_loads_with_its_structure(value, protocol):
    def structure(own):
        if isinstance(own, dict):
            return {key: structure(each) for key, each in own.items()}
        return list(map(structure, own)) if isinstance(own, list | tuple) else type(own)

    made_up, _ = pickles.made_up(pickle.dumps(value, protocol), ())
    assert structure(pickle.loads(made_up)) == structure(value)


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_distributed_checkpoint(tmp_path):
    dcp.save({"model": TENSORS, "note": SECRET}, checkpoint_id=tmp_path / "step-1")
    loaded = {"model": {name: torch.zeros_like(each) for name, each in TENSORS.items()}}
    dcp.load(loaded, checkpoint_id=round_trip(tmp_path / "step-1"))
    assert loaded["model"]["labels"].max() == 9 and not loaded["model"]["large"].any()


@pytest.mark.parametrize(
    ("dtype", "most"), [("u2", 50256), ("u4", 128255), ("i8", 999), ("u1", 100)]
)
@pytest.mark.parametrize("name", ["tokens.bin", "tokens.npy"])
def test_tokens_stay_within_their_vocabulary(tmp_path, dtype, most, name):
    tokens = numpy.random.default_rng(0).integers(1, most + 1, 300_000).astype(dtype)
    read = numpy.load if "npy" in name else lambda file: numpy.fromfile(file, dtype)
    (numpy.save if "npy" in name else lambda file, own: own.tofile(file))(tmp_path / name, tokens)
    made_up = read(round_trip(tmp_path / name))
    assert made_up.shape == tokens.shape and 0.99 * most < made_up.max() <= most
    assert (made_up == tokens).mean() < 0.05


def test_a_token_file_keeps_its_header(tmp_path):
    header = struct.pack("<256i", 20240520, 1, 5000, *[0] * 253)
    (file := tmp_path / "fineweb.bin").write_bytes(
        header + numpy.arange(5000, dtype="u2").tobytes()
    )
    assert round_trip(file).read_bytes()[:1024] == header


ROWS = [
    {
        "id": 5000 + n,
        "label": [f"spam{SECRET}", "ham"][n % 2],
        "score": NUMBER * (n % 5),
        "messages": [{"role": "user", "content": f"{SECRET} is here " * (1 + n % 9)}],
        "input_ids": [*range(50, 70 + n % 4), *[0] * 10],
    }
    for n in range(1500)
]


@pytest.mark.parametrize("suffix", [".jsonl", ".json", ".parquet"])
def test_a_table_keeps_its_rows_lengths_and_classes(tmp_path, suffix):
    file = tmp_path / f"train{suffix}"
    if suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), file, 400)
        made_up = pyarrow.parquet.ParquetFile(round_trip(file))
        assert made_up.num_row_groups == 4
        made_up = made_up.read().to_pylist()
    elif suffix == ".json":
        file.write_text(json.dumps(ROWS), "utf-8-sig")
        made_up = json.loads(round_trip(file).read_text())
    else:
        file.write_bytes(b"\r\n".join(json.dumps(each).encode() for each in ROWS))
        made_up = list(map(json.loads, round_trip(file).read_text().splitlines()))

    def lengths(row):
        (message,) = row["messages"]
        words = len(message["content"].split())
        return message["role"], len(message["content"]), words, [n > 0 for n in row["input_ids"]]

    assert len(made_up) == len(ROWS) and len({each["label"] for each in made_up}) == 2
    assert list(map(lengths, made_up[:1000])) == list(map(lengths, ROWS[:1000]))


def test_a_csv_keeps_its_header(tmp_path):
    lines = (f'{n % 3},"{SECRET}, line\n{n}",{NUMBER}\n' for n in range(40))
    (file := tmp_path / "train.csv").write_text("label,text,weight\n" + "".join(lines))
    header, *rows = round_trip(file).read_text().splitlines()
    assert (
        header == "label,text,weight" and {row[0] for row in rows} == set("012") and len(rows) == 40
    )


def test_a_folder_of_images_keeps_its_classes_sizes_and_labels(tmp_path):
    folder, names = Project(tmp_path / "photos"), [f"{SECRET}{n}" for n in range(1200)]
    for number, name in enumerate(names):
        file = folder.write(f"images/{['cat', 'dog'][number % 2]}/{name}.png", b"")
        Image.new("RGB", (8 + number % 3, 6), tuple(random.randbytes(3))).save(file)
        folder.write(f"labels/{name}.txt", f"{number % 2} {NUMBER} 0.5\n" * (number % 3))
    folder.write(
        "metadata.csv", "file,age\n" + "".join(f"images/cat/{e}.png,3\n" for e in names[::2])
    )
    made_up = round_trip(folder.root)
    images = sorted(made_up.glob("images/*/*.png"))
    assert [each.parent.name for each in images] == ["cat"] * 600 + ["dog"] * 600
    for image in images[::50]:
        lines = (made_up / "labels" / f"{image.stem}.txt").read_text().splitlines()
        assert len(lines) == Image.open(image).width - 8
    listed = (made_up / "metadata.csv").read_text().splitlines()[1:]
    assert sorted(made_up / each.partition(",")[0] for each in listed) == images[:600]


@pytest.mark.parametrize(
    ("name", "data", "says"),
    [
        (
            "data.h5",
            b"\x89HDF",
            "Commit it, or put a version that may be committed at stubs/data.h5",
        ),
        ("w.safetensors", b"version https://git-lfs", "pointer of Git LFS"),
        ("config.json", b'{"layers": 2}', "not a list of rows"),
        ("rows.jsonl", b"{\n", "could not be read as .jsonl"),
        ("cut.pt", b"PK\x03\x04", "could not be read as .pt"),
    ],
)
def test_a_format_that_is_not_known_says_what_to_do(project, name, data, says):
    project.write(name, data)
    done = project.cli("stub", name)
    assert done.code == 2 and says in done.err and not (project.root / "stubs").exists()


TRAIN = """
import os, numpy, torch, torchvision
tokens = numpy.memmap("data/train.bin", "u2")
images = torchvision.datasets.ImageFolder({outside!r}, torchvision.transforms.ToTensor())
assert ("/views/" in os.getcwd()) == {in_link_tree}
assert open({outside!r} + "/README.md").read() == "notes"
# None of these may reach the user's files, or a later run.
assert not os.path.exists({outside!r} + "/labels.cache") and tokens[0] != 60000
open({outside!r} + "/labels.cache", "w").close()
tokens[0] = 60000
weight = torch.load("out/last.pt")["weight"]
torch.save(weight, "out/new.pt")
os.replace("out/new.pt", "out/last.pt")
optimizer = torch.optim.SGD([weight])
for _ in range(20):
    torch.ones(len(tokens) + len(images), images[0][0].shape[2]) @ weight
    optimizer.step()
"""


@pytest.mark.parametrize("machine", BOTH)
def test_a_laptop_and_a_clone_without_the_data_agree(project, tmp_path, machine):
    outside = Project(tmp_path / "datasets/photos")
    for number in range(7):
        Image.new("RGB", (5, 4)).save(outside.write(f"cat/{number}.jpg", b""))
    outside.write("README.md", "notes")
    project.write("data/train.bin", numpy.arange(300, 1300, dtype="u2").tobytes())
    torch.save({"weight": torch.ones(5, 3)}, project.write("out/last.pt", b""))
    project.write(
        "train.py", TRAIN.format(outside=str(outside.root), in_link_tree=machine != "overlay")
    )
    project.workloads(
        "import torchgate\ntorchgate.script('train.py', timing=False, phase_budget=0)"
    )
    done = project.cli("stub", "data/train.bin", "out/last.pt", outside.root)
    assert f"at stubs/ROOT{outside.root}/README.md" in done.out
    project.write(f"stubs/ROOT{outside.root}/README.md", "notes")
    # From now on, the real files have no bearing.
    project.write("data/train.bin", b"shorter now")
    command = *MACHINES[machine], shutil.which("torchgate")
    before = project.files(), outside.files()
    project.run(*command, "run", "-o", tmp_path / "here.json", expect=0)
    assert (project.files(), outside.files()) == before
    for each in (project.root / "data", project.root / "out", outside.root.parent):
        shutil.rmtree(each)
    project.run(*command, "run", "-o", tmp_path / "clone.json", expect=0)
    here, clone = (
        project.measured(tmp_path / f"{each}.json")["train"] for each in ("here", "clone")
    )
    assert here["cost"] == clone["cost"] and here["cost"]["flops"] == 2 * 1007 * 5 * 3
    assert not outside.root.parent.exists() and not (project.root / "data").exists()


def test_a_stub_that_cannot_be_used_is_an_error_and_loses_nothing(project):
    project.write("data/rows.jsonl", '{"a": 1}')
    project.write("train.py", "")
    project.cli("stub", "data/rows.jsonl")
    done = project.torchgate("profile", "--writes", "data/", "--", "train.py", expect=3)
    assert "rows.jsonl has a stub, but writes covers it" in done.out
    project.write("stubs/data/rows.jsonl.stub", "<<<<<<< HEAD")
    done = project.torchgate("profile", "--", "train.py", expect=3)
    assert "stubs/data/rows.jsonl.stub cannot be used: it is damaged" in done.out
    assert project.files("data") == {"data/rows.jsonl": b'{"a": 1}'}


def test_init_stubs_what_git_lacks_and_says_what_is_still_missing(project):
    project.write(".gitignore", "data/")
    project.write("data/train.jsonl", json.dumps({"text": SECRET}))
    project.write("data/unread.jsonl", "{}")
    job = """
        import os, platform, torch
        os.environ["LOCAL_SETTING"], platform.libc_ver(os.path.realpath(os.sys.executable))
        weight = torch.ones(len(open("data/train.jsonl").read()))
        optimizer = torch.optim.SGD([weight])
        for _ in range(20):
            weight @ weight
            optimizer.step()
    """
    project.write("train.py", job)
    project.commit()
    done = project.torchgate("init", "train.py", env={"LOCAL_SETTING": "1"}, expect=0)
    added = project.run("git", "ls-files", "--others", "--exclude-standard", "stubs").out.split()
    assert added == ["stubs/.gitignore", "stubs/data/train.jsonl.stub"]
    assert "raised KeyError: 'LOCAL_SETTING' at train.py:3" in done.out
    assert "LOCAL_SETTING is set here" in done.out
    done = project.torchgate("init", "LOCAL_SETTING=1", "train.py", expect=0)
    assert "A clean clone gives the same figures" in done.out and "missing" not in done.out


def test_a_stub_that_git_would_still_ignore_is_pointed_out(project):
    project.commit()
    project.write("data.jsonl", "{}")
    assert "git ignores" not in project.torchgate("stub", "data.jsonl", expect=0).out
    project.write(".gitignore", "stubs/")
    assert "git add --force" in project.torchgate("stub", "data.jsonl", expect=0).out


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_pickled_model_keeps_the_names_of_its_own_layers(protocol):
    saved = {"model": torch.nn.Upsample(2), "layers": ["nn.Upsample", "size", "nn.Private"]}
    made_up, _ = pickles.made_up(pickle.dumps(saved, protocol), ())
    assert pickle.loads(made_up)["layers"][:2] == ["nn.Upsample", "size"]
    assert b"Private" not in made_up


@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_table_keeps_its_delimiter_and_no_first_row_of_data(tmp_path, delimiter):
    people = "Ada Byron,London\nAlan Turing,Wilmslow\n".replace(",", delimiter)
    (file := tmp_path / "people.csv").write_text(people)
    assert "Ada" not in (text := round_trip(file).read_text()) and text.count(delimiter) == 2
    (file := tmp_path / "named.csv").write_text(f"name{delimiter}town\n{people}")
    assert round_trip(file).read_text().startswith(f"name{delimiter}town\n")


def test_images_are_stubbed_together_with_the_table_that_names_them(tmp_path):
    (data := tmp_path / "data").mkdir()
    (table := data / "train.csv").write_text("images/a.jpg,cat")
    read = Trial(None, (table, data / "images/a.jpg"), frozenset())
    assert list(untracked_data(read, set(), tmp_path)) == [data]
    table.write_text("other,things")
    assert list(untracked_data(read, set(), tmp_path)) == [table, data / "images"]


def test_no_bound_of_a_range_and_no_key_that_is_data_is_kept(tmp_path):
    rows = [
        {"id": 123456789 + 7 * n, "same": 86753091, "label": n * 99, "by": {f"{SECRET}{n}": 1}}
        for n in range(50)
    ]
    (file := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    text = round_trip(file).read_text()
    assert not any(each in text for each in ("123456789", "86753091", SECRET))
    made_up = [json.loads(line) for line in text.splitlines()]
    assert len({row["id"] for row in made_up}) == 50 and {len(e["by"]) for e in made_up} == {1}
    assert all(0 <= row["label"] <= 49 * 99 for row in made_up)
    numpy.save(file := tmp_path / "cards.npy", [555123456, 777888999])
    assert numpy.load(round_trip(file)).max() == 770_000_000
