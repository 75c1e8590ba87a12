"""Decodes protobuf's wire format, without a schema."""

from __future__ import annotations

from typing import Any


class UnreadableProgram(ValueError):
    """The bytes are not a compiled program."""


class Message:
    """The fields of one message, by number. As in protobuf, a missing one is zero or empty."""

    __slots__ = ("_fields",)

    def __init__(self, data: bytes) -> None:
        try:
            self._fields = _split(data)
        except IndexError:
            raise UnreadableProgram("the program ends in the middle of a field") from None

    def __contains__(self, field: int) -> bool:
        return field in self._fields

    def number(self, field: int) -> int:
        return _signed(self._fields.get(field, (0,))[-1])

    def numbers(self, field: int) -> list[int]:
        found = []
        for value in self._fields.get(field, ()):
            if isinstance(value, int):
                found.append(_signed(value))
                continue
            at = 0
            while at < len(value):
                number, at = _varint(value, at)
                found.append(_signed(number))
        return found

    def blobs(self, field: int) -> list[bytes]:
        return self._fields.get(field, [])

    def blob(self, field: int) -> bytes:
        values = self.blobs(field)
        return values[-1] if values else b""

    def text(self, field: int) -> str:
        return str(self.blob(field), "utf-8", "replace")

    def message(self, field: int) -> Message:
        return Message(self.blob(field))

    def messages(self, field: int) -> list[Message]:
        return [Message(blob) for blob in self.blobs(field)]


def _signed(value: int) -> int:
    return value - (1 << 64) if value >> 63 else value


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while (byte := data[at]) > 127:
        value |= (byte & 127) << shift
        shift += 7
        at += 1
    return value | byte << shift, at + 1


def _split(data: bytes) -> dict[int, list[Any]]:
    fields: dict[int, list[Any]] = {}
    value: int | bytes
    at, end = 0, len(data)
    # A large program has millions of fields, so the short varints are decoded without a call.
    while at < end:
        key = data[at]
        if key < 128:
            at += 1
        elif data[at + 1] < 128:
            key = key & 127 | data[at + 1] << 7
            at += 2
        else:
            key, at = _varint(data, at)
        kind = key & 7
        if kind in (0, 2):
            size = data[at]
            if size < 128:
                at += 1
            else:
                size, at = _varint(data, at)
        elif kind in (1, 5):
            size = 8 if kind == 1 else 4
        else:
            raise UnreadableProgram("the program is not a protobuf message")
        if kind == 0:
            value = size
        else:
            value = data[at : at + size]
            at += size
        fields.setdefault(key >> 3, []).append(value)
    if at > end:
        raise IndexError(at)
    return fields
