"""Overwrites the user's content in a pickle, without loading it and without moving a byte.

It keeps structure: classes, the keys of dictionaries, and numbers outside long lists, which are
settings. A text stays only if the project's own files have it too, or if it only names that
structure, as the list of a model's layers does.
"""

from __future__ import annotations

import pickletools
import re
import struct
from collections.abc import Container
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

# A list with more numbers, or a dictionary with more plain values, is data.
MAX_SETTINGS, MAX_KEYS = 16, 256
# NumPy's types, and the settings of torch's own modules.
_FORMAT = re.compile(
    r".{0,2}|latin1|zeros|reflect|replicate|circular|same|valid|nearest|(bi|tri)?linear|bicubic"
    r"|None|none|mean|sum|tanh|relu|gelu|min|max|rel|abs|cos|cpu|cuda(:\d+)?|torch\.\w+",
    re.DOTALL,
)
_NUMBERS = {"BININT": 4, "BININT1": 1, "BININT2": 2, "BINFLOAT": 8}
_LISTS = re.compile(r"APPENDS?|ADDITEMS|TUPLE\d?|LIST|FROZENSET")


@dataclass(eq=False)
class _Item:
    """What one instruction put on the stack. `end` is the offset at which it ends."""

    name: str
    value: Any
    end: int
    parts: list[_Item] = field(default_factory=list)
    is_structure: bool = False


def made_up(data: bytes, known: Container[str] | None) -> tuple[bytes, dict[str, str]]:
    """Also returns the class of each of torch's storages, by key. With None, all is kept."""
    items, storages = _parse(data)
    if known is None:
        return data, storages
    result = bytearray(data)
    kept = (str(each.value) for each in items if each.is_structure or each.name == "GLOBAL")
    names = {name for each in kept for name in re.split("[ .]", each)}
    for number, item in enumerate(items):
        if _is_data(item.parts):
            _clear_numbers(item, result)
        if item.is_structure or not re.search("UNICODE|STRING|BYTE", item.name):
            continue
        if isinstance(text := item.value, str) and (
            text in known or _FORMAT.fullmatch(text) or names.issuperset(text.split("."))
        ):
            continue
        own = item.value.encode(errors="surrogatepass") if "UNICODE" in item.name else item.value
        result[item.end - len(own) : item.end] = _text(item.value, len(own), number)
    return bytes(result), storages


def _text(old: str | bytes, length: int, number: int) -> bytes:
    """Protocol 2 stores bytes as text, whose number of characters must stay."""
    if isinstance(old, str) and old.isprintable() and length == len(old):
        return f"{number:x}".encode()[::-1].ljust(length, b"x")[:length]
    if isinstance(old, str) and max(old, default="\0") <= "\xff":
        return ("\x80" * (length - len(old))).ljust(len(old), "\0").encode()
    return b"x" * length if isinstance(old, str) else bytes(length)


def _is_data(parts: list[_Item]) -> bool:
    """An optimizer numbers its parameters in a row."""
    values = [each.value for each in parts]
    is_range = all(type(a) is type(b) is int and b == a + 1 for a, b in pairwise(values))
    return len(parts) > MAX_SETTINGS and not is_range


def _clear_numbers(item: _Item, data: bytearray) -> None:
    waiting, seen = [item], set()
    while waiting:
        seen.add(each := waiting.pop())
        waiting += (part for part in each.parts if part not in seen)
        if width := _NUMBERS.get(each.name, 0):
            one = struct.pack(">d", 1) if width == 8 else (1).to_bytes(width, "little")
            data[each.end - width : each.end] = one


def _parse(data: bytes) -> tuple[list[_Item], dict[str, str]]:
    """Follows the stack of the pickle's machine. None stands for its mark."""
    stack: list[Any] = []
    items, memo, storages = [], dict[int, _Item](), {}
    for (op, value, _), (_, _, end) in pairwise(pickletools.genops(data)):
        if op.name.endswith("GET"):
            stack.append(memo[value])  # type: ignore[index]
        elif op.name.endswith(("PUT", "MEMOIZE")):
            memo[len(memo) if value is None else value] = stack[-1]
        elif op.name == "MARK":
            stack.append(None)
        else:
            taken, count = [], len(op.stack_before)
            if pickletools.markobject in op.stack_before:
                taken, count = (
                    list(iter(stack.pop, None)),
                    op.stack_before.index(pickletools.markobject),
                )
            taken = [*taken, *(stack.pop() for _ in range(count))][::-1]
            changes = re.fullmatch(r"APPENDS?|ADDITEMS|SETITEMS?|BUILD", op.name)
            item = taken.pop(0) if changes else _Item(op.name, value, end or 0)
            items += [] if changes else [item]
            _relate(op.name, item, taken)
            if op.name == "BINPERSID" and len(own := taken[0].parts) > 2:
                storages[str(own[2].value)] = str(own[1].value).rpartition(" ")[2]
            stack += [item] * len(op.stack_after)
    return items, storages


def _relate(name: str, item: _Item, taken: list[_Item]) -> None:
    structure: list[_Item] = []
    if _LISTS.fullmatch(name):
        item.parts += taken
    elif name.startswith("SETITEM"):
        is_table = len(taken) > 2 * MAX_KEYS and all(e.value is not None for e in taken[1::2])
        structure = [] if is_table or item.parts else taken[::2]
        item.parts += taken[1::2] * (not structure)
    elif name == "STACK_GLOBAL":
        structure, item.value = taken, " ".join(each.value for each in taken)
    elif name == "BINPERSID":
        structure = taken[0].parts
    for each in structure:
        each.is_structure = True
