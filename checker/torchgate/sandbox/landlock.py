"""Has the kernel refuse this process's writes outside some paths, and its descendants' too."""

from __future__ import annotations

import os
import struct

from torchgate.model.messages import RestrictWrites
from torchgate.sandbox import libc
from torchgate.sandbox.access import SHARED_MEMORY

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_FOR_VERSION = _PATH_BENEATH = 1
# Earlier versions do not guard against truncation.
_MIN_VERSION = 3
_FILE_RIGHTS = 1 << 1 | 1 << 14  # write, truncate
_FOLDER_RIGHTS = sum(1 << bit for bit in range(4, 14))  # remove, make and move entries


def restrict(request: RestrictWrites) -> bool:
    try:
        if libc.call("syscall", _CREATE_RULESET, None, 0, _ASK_FOR_VERSION) < _MIN_VERSION:
            return False
    except OSError:
        return False
    everything = _FILE_RIGHTS | _FOLDER_RIGHTS
    ruleset = libc.call("syscall", _CREATE_RULESET, struct.pack("Q", everything), 8, 0)
    # A rule covers all that is under its folder.
    devices = {f"/dev/{name}" for name in os.listdir("/dev")} - {SHARED_MEMORY}
    for path in {*request.writable, *devices} - {"/dev"}:
        try:
            descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            continue
        rule = struct.pack(
            "=Qi", everything if os.path.isdir(descriptor) else _FILE_RIGHTS, descriptor
        )
        libc.call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
        os.close(descriptor)
    libc.forgo_new_privileges()
    libc.call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
    return True
