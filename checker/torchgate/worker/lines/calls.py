"""Tells from its bytecode whether a call passes `device=`."""

from __future__ import annotations

import dis
from functools import cache
from types import CodeType, FrameType


def names_device(frame: FrameType) -> bool:
    return frame.f_lasti in _calls_with_device(frame.f_code)


@cache
def _calls_with_device(code: CodeType) -> frozenset[int]:
    """The dispatcher fills in the default device, so only the call itself shows whether it has one.

    A call with `**options` may have.
    """
    found: set[int] = set()
    named = False
    instructions = list(dis.get_instructions(code))
    for each, following in zip(instructions, [*instructions[1:], None], strict=True):
        if each.opname in ("KW_NAMES", "LOAD_CONST") and each.arg is not None:
            names = code.co_consts[each.arg]
            named = isinstance(names, tuple) and "device" in names
        elif each.opname.startswith(("CALL", "PRECALL")):
            unpacks = each.opname == "CALL_FUNCTION_EX" and each.arg != 0
            if named or unpacks:
                found.update(range(each.offset, following.offset if following else each.offset + 2))
            named = named and each.opname == "PRECALL"
    return frozenset(found)
