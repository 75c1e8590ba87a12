"""System calls that Python has no function for."""

from __future__ import annotations

import ctypes
import os

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long
_PR_SET_NO_NEW_PRIVS = 38


def call(function: str, *arguments: object) -> int:
    """Raises OSError if it fails. Whole numbers are passed as longs."""
    widened = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    if (result := int(getattr(_libc, function)(*widened))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def forgo_new_privileges() -> None:
    """Landlock and seccomp require this of a process that restricts itself."""
    call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
