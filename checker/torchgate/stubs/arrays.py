"""The layouts of files of tensors and tokens."""

from __future__ import annotations

import ast
import io
import json
import math
import re
import struct
import zipfile
from collections.abc import Container
from typing import IO

from torchgate.stubs import UnknownFormat, pickles
from torchgate.stubs.sparse import WHOLE, Layout

_SAFETENSORS = {
    "F16": "float16",
    "BF16": "bfloat16",
    "F32": "float32",
    "F64": "float64",
    "BOOL": "u1",
}
_STORAGES = {
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Float": "float32",
    "Double": "float64",
    "Bool": "u1",
    "Byte": "u1",
    "Char": "i1",
    "Short": "i2",
    "Int": "i4",
    "Long": "i8",
}
MAX_HEADER_BYTES = 100 << 20
# Whole numbers of so many bytes in a public model are positions or settings, and are kept.
MAX_SETTING_BYTES = 16 << 10
# torch refuses a state of its generator that is not valid. This one has the seed 1.
_GENERATOR_BYTES, _GENERATOR = 5056, struct.pack("<QiiQ624Q", 1, 1, 1, 0, *range(1, 625))
_LOCAL_HEADER = struct.Struct("<26xHH")
_ZIP = b"PK\x03\x04"
# llm.c's token files begin with so many bytes, of which the first twelve say what follows.
_TOKEN_HEADER = 1024


def is_zip(file: IO[bytes]) -> bool:
    return _read(file, 0, 4) == _ZIP


def safetensors(file: IO[bytes], size: int, is_public: bool = False) -> Layout:
    """Of a public file, nothing is read but its header and its settings."""
    length = int.from_bytes(_read(file, 0, 8), "little")
    if not 0 < length <= min(size, MAX_HEADER_BYTES):
        raise UnknownFormat("it has no header of safetensors, so it may be a pointer of Git LFS")
    header = json.loads(_read(file, 8, length))
    if not is_public and "__metadata__" in header:
        header["__metadata__"] = {k: v for k, v in header["__metadata__"].items() if k == "format"}
    layout = with_header(header, length)
    for name, each in header.items():
        if name != "__metadata__":
            start, end = (8 + length + n for n in each["data_offsets"])
            dtype = _type_in_safetensors(each["dtype"])
            is_setting = dtype in WHOLE and (is_public or ".quant_state." in name)
            if is_setting and end - start <= MAX_SETTING_BYTES:
                layout.headers[start] = _read(file, start, end - start)
            elif dtype in WHOLE and not is_public:
                layout.add_array(file, start, end - start, dtype)
    return layout


def with_header(header: dict[str, dict[str, object]], length: int = 0) -> Layout:
    """A file of safetensors, with made-up floats. Its header is padded to `length`."""
    text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
    length = length or -(-len(text) // 8) * 8
    layout = Layout(8 + length, {0: length.to_bytes(8, "little") + text.ljust(length)})
    for each in (each for name, each in header.items() if name != "__metadata__"):
        start, end = (8 + length + n for n in each["data_offsets"])  # type: ignore[attr-defined]
        layout.add_array(None, start, end - start, _type_in_safetensors(str(each["dtype"])))
        layout.size = max(layout.size, end)
    return layout


def _type_in_safetensors(name: str) -> str:
    whole = re.fullmatch(r"([IU])(\d+)", name)
    return f"{whole[1].lower()}{int(whole[2]) // 8}" if whole else _SAFETENSORS.get(name, "")


def checkpoint(file: IO[bytes], size: int, known: Container[str] | None) -> Layout:
    """torch's archive, which has no checksum that torch reads. `known` is None if it is public."""
    members = zipfile.ZipFile(file).infolist()
    if not any(each.filename.endswith("/data.pkl") for each in members):
        raise UnknownFormat("it is a zip archive that torch.save did not write")
    if any(each.compress_type for each in members):
        raise UnknownFormat("it is compressed, as TorchScript's archives are")
    layout, position, storages = Layout(size), 0, dict[str, str]()
    # A small tensor's checksum would give its value away.
    checksums = {struct.pack("<I", each.CRC) for each in members}
    members.sort(key=lambda each: each.header_offset)
    for member in members:
        lengths = _LOCAL_HEADER.unpack(_read(file, member.header_offset, _LOCAL_HEADER.size))
        start = member.header_offset + _LOCAL_HEADER.size + sum(lengths)
        layout.headers[position] = _without(checksums, _read(file, position, start - position))
        position, name = start + member.file_size, member.filename.partition("/")[2]
        if not name.startswith("data/"):
            data = _read(file, start, member.file_size)
            if name == "data.pkl":
                data, storages = pickles.made_up(data, known)
            layout.headers[start] = data
            continue
        dtype = _STORAGES.get(storages.get(name[5:], "").removesuffix("Storage"), "")
        if (dtype, member.file_size) == ("u1", _GENERATOR_BYTES):
            layout.headers[start] = _GENERATOR
        elif known is None and dtype in WHOLE and member.file_size <= MAX_SETTING_BYTES:
            layout.headers[start] = _read(file, start, member.file_size)
        else:
            layout.add_array(None if known is None else file, start, member.file_size, dtype)
    layout.headers[position] = _without(checksums, _read(file, position, size - position))
    return layout


def _without(checksums: Container[bytes], headers: bytes) -> bytes:
    """A checksum follows each kind of record's signature at a fixed distance."""

    def cleared(record: re.Match[bytes]) -> bytes:
        return record[1] + bytes(4) if record[2] in checksums else record[0]

    return re.sub(
        rb"(PK\x07\x08|PK\x03\x04.{10}|PK\x01\x02.{12})(.{4})", cleared, headers, flags=re.S
    )


def shard(file: IO[bytes], size: int, starts: list[int], known: Container[str]) -> Layout:
    """One rank's file of a distributed checkpoint holds one of torch's archives for each item."""
    layout = Layout(size)
    for start, end in zip(starts, [*starts[1:], size], strict=True):
        item = io.BytesIO(_read(file, start, end - start))
        if not is_zip(item):
            raise UnknownFormat("its items are not as torch.save writes them")
        layout.include(checkpoint(item, end - start, known), start)
    return layout


def numpy_array(file: IO[bytes], size: int) -> Layout:
    width = 2 if _read(file, 6, 1) == b"\x01" else 4
    start = 8 + width + int.from_bytes(_read(file, 8, width), "little")
    kind = ast.literal_eval(_read(file, 8 + width, start - 8 - width).decode())["descr"]
    if not (isinstance(kind, str) and re.fullmatch(r"[<|][iufb]\d", kind)):
        raise UnknownFormat(f"its array's type is {kind}, which is no plain number")
    layout = Layout(size, {0: _read(file, 0, start)})
    dtype = f"float{8 * int(kind[2])}" if kind[1] == "f" else kind[1:].replace("b", "u")
    layout.add_array(file, start, size - start, dtype)
    return layout


def idx_array(file: IO[bytes], size: int) -> Layout:
    """As MNIST's bytes are stored."""
    start = 4 + 4 * _read(file, 3, 1)[0]
    shape = struct.unpack(f">{start // 4 - 1}I", _read(file, 4, start - 4))
    if _read(file, 0, 3) != b"\0\0\x08" or start + math.prod(shape) != size:
        raise UnknownFormat("it is not an IDX file of bytes")
    layout = Layout(size, {0: _read(file, 0, start)})
    layout.add_array(file, start, size - start, "u1")
    return layout


def tokens(file: IO[bytes], size: int) -> Layout:
    """Bare whole numbers. Their width shows in the high bytes that are always zero."""
    head, layout = _read(file, 0, _TOKEN_HEADER).ljust(12), Layout(size)
    count = int.from_bytes(head[8:12], "little")
    start = _TOKEN_HEADER * (size - _TOKEN_HEADER in (2 * count, 4 * count))
    layout.headers[0] = head[:12] if start else b""
    sample = _read(file, start, 1 << 20)
    if not start and head.startswith(b"\x80"):
        raise UnknownFormat("it is a pickle, as torch.save wrote before version 1.6")
    if not any(b"".join(sample[n::8] for n in range(4, 8))):
        width = 8
    elif not any(sample[3::4]) and any(sample[1::4]):
        width = 4
    else:
        width = 1 if max(sample) < 128 and min(sample) else 2
    width = width if (size - start) % width == 0 else 1
    layout.add_array(file, start, size - start, "i8" if width == 8 else f"u{width}")
    return layout


def _read(file: IO[bytes], offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)
