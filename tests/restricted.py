"""Runs a command as on a machine that forbids some system calls, as containers and Ubuntu do.

python restricted.py unshare,landlock COMMAND...
"""

import ctypes
import errno
import os
import platform
import struct
import sys

NUMBERS = {
    "x86_64": {"unshare": 272, "seccomp": 317, "landlock": 444},
    "aarch64": {"unshare": 97, "seccomp": 277, "landlock": 444},
}
LOAD, IF_EQUAL, RETURN = 0x20, 0x15, 0x06
FAIL, ALLOW = 0x00050000, 0x7FFF0000
SET_SECCOMP, NO_NEW_PRIVILEGES, FILTER = 22, 38, 2

program = [(LOAD, 0, 0, 0)]
for name in sys.argv[1].split(","):
    program += [
        (IF_EQUAL, 0, 1, NUMBERS[platform.machine()][name]),
        (RETURN, 0, 0, FAIL | errno.EPERM),
    ]
program.append((RETURN, 0, 0, ALLOW))
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
prctl = ctypes.CDLL(None).prctl
assert prctl(NO_NEW_PRIVILEGES, 1, 0, 0, 0) == 0
assert prctl(SET_SECCOMP, FILTER, struct.pack("HP", len(program), ctypes.addressof(code))) == 0
os.execvp(sys.argv[2], sys.argv[2:])
