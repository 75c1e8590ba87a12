"""Has the kernel hold this process's file calls, and its descendants', for the checker to see."""

from __future__ import annotations

import ctypes
import os
import platform
import re
import socket
import struct
from contextlib import suppress

from torchgate.model import syscalls
from torchgate.model.messages import ReportFileCalls
from torchgate.worker.process import libc
from torchgate.worker.process.channel import Channel

_SET_MODE_FILTER = 1
# SPEC_ALLOW and NEW_LISTENER. Without the first, some kernels slow the process down.
_FLAGS = 1 << 2 | 1 << 3
_WAIT_KILLABLE = 1 << 5
_LOAD, _JUMP_IF_EQUAL, _JUMP_IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _NOTIFY = (_RETURN, 0, 0, 0x7FFF0000), (_RETURN, 0, 0, 0x7FC00000)
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16
# Older kernels cannot let a held call continue.
_MIN_KERNEL = 5, 5


def report_file_calls(request: ReportFileCalls, channel: Channel) -> bool:
    machine = platform.machine()
    kernel = tuple(int(part) for part in re.findall(r"\d+", platform.release())[:2])
    with socket.socket(fileno=channel.descriptors[0]) as checker:
        if machine not in syscalls.ARCHITECTURES or kernel < _MIN_KERNEL:
            return False
        code = ctypes.create_string_buffer(_filter(machine, request.reads_too))
        program = struct.pack("HP", len(code) // 8, ctypes.addressof(code))
        for flags in (_FLAGS | _WAIT_KILLABLE, _FLAGS):
            with suppress(OSError):
                libc.forgo_new_privileges()
                number = syscalls.ARCHITECTURES[machine][1]
                listener = libc.call("syscall", number, _SET_MODE_FILTER, flags, program)
                socket.send_fds(checker, [b"."], [listener])
                os.close(listener)
                return True
    return False


def _filter(machine: str, reads_too: bool) -> bytes:
    """A classic BPF program. A jump has the numbers of instructions to skip if true and false."""
    architecture = syscalls.ARCHITECTURES[machine][0]
    code = [(_LOAD, 0, 0, _ARCHITECTURE), (_JUMP_IF_EQUAL, 1, 0, architecture), _ALLOW]
    code.append((_LOAD, 0, 0, _NUMBER))
    for number, call in syscalls.by_number(machine).items():
        action = call.operands[0].action
        if reads_too:
            body = [_NOTIFY]
        elif action == "inspect" or call.name == "execve":
            continue
        elif action == "open" and call.flags is not None:
            body = [(_LOAD, 0, 0, _ARGUMENTS + 8 * call.flags)]
            body += [(_JUMP_IF_ANY_BIT, 0, 1, syscalls.WRITING_FLAGS), _NOTIFY, _ALLOW]
        else:
            body = [_NOTIFY]
        code += [(_JUMP_IF_EQUAL, 0, len(body), number), *body]
    return b"".join(struct.pack("HBBI", *each) for each in (*code, _ALLOW))
