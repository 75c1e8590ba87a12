"""Has the kernel hold this process's calls on files and peers, and its descendants', for review."""

from __future__ import annotations

import ctypes
import errno
import os
import platform
import re
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from torchgate.sandbox import libc, syscalls

_SET_MODE_FILTER = 1
# SPEC_ALLOW and NEW_LISTENER. Without the first, some kernels slow the process down.
_FLAGS = 1 << 2 | 1 << 3
_WAIT_KILLABLE = 1 << 5
_LOAD, _JUMP_IF_EQUAL, _JUMP_IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _NOTIFY = (_RETURN, 0, 0, 0x7FFF0000), (_RETURN, 0, 0, 0x7FC00000)
_NO_SUCH_CALL = _RETURN, 0, 0, 0x50000 | errno.ENOSYS
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16
_SENDTO_ADDRESS_LENGTH = 5
# Older kernels cannot give a held call a descriptor.
_MIN_KERNEL = 5, 9
Instruction = tuple[int, int, int, int]


def hold_calls(checker: socket.socket, reads_too: bool) -> bool:
    """Sends the listener to `checker`. Returns whether the kernel can."""
    machine = platform.machine()
    kernel = tuple(int(part) for part in re.findall(r"\d+", platform.release())[:2])
    if machine not in syscalls.ARCHITECTURES or kernel < _MIN_KERNEL:
        return False
    code = ctypes.create_string_buffer(_filter(machine, reads_too))
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(code))
    # The filter would hold the call that sends its listener, so an earlier thread makes that call.
    with ThreadPoolExecutor(1) as unfiltered:
        unfiltered.submit(os.getpid).result()
        for flags in (_FLAGS | _WAIT_KILLABLE, _FLAGS):
            with suppress(OSError):
                libc.forgo_new_privileges()
                number = syscalls.ARCHITECTURES[machine][1]
                listener = libc.call("syscall", number, _SET_MODE_FILTER, flags, program)
                unfiltered.submit(socket.send_fds, checker, [b"."], [listener]).result()
                os.close(listener)
                return True
    return False


def _filter(machine: str, reads_too: bool) -> bytes:
    """A classic BPF program. A jump has the numbers of instructions to skip if true and false."""
    architecture = syscalls.ARCHITECTURES[machine][0]
    code = [(_LOAD, 0, 0, _ARCHITECTURE), (_JUMP_IF_EQUAL, 1, 0, architecture), _NO_SUCH_CALL]
    code += [(_LOAD, 0, 0, _NUMBER), (_JUMP_IF_EQUAL, 0, 1, syscalls.IO_URING_SETUP), _NO_SUCH_CALL]
    for number, call in syscalls.by_number(machine).items():
        body = _decision(call, reads_too)
        code += [(_JUMP_IF_EQUAL, 0, len(body), number), *body]
    return b"".join(struct.pack("HBBI", *each) for each in (*code, _ALLOW))


def _decision(call: syscalls.Syscall, reads_too: bool) -> list[Instruction]:
    def by_bits(argument: int, bits: int, *outcomes: Instruction) -> list[Instruction]:
        return [(_LOAD, 0, 0, _ARGUMENTS + 8 * argument), (_JUMP_IF_ANY_BIT, 0, 1, bits), *outcomes]

    action = call.operands[0].action if call.operands else ""
    if call.name == "sendto":
        return by_bits(_SENDTO_ADDRESS_LENGTH, 0xFFFFFFFF, _NOTIFY, _ALLOW)
    if not reads_too and (action == "inspect" or call.name == "execve"):
        return [_ALLOW]
    if action == "inspect" and call.flags is not None:
        return by_bits(call.flags, syscalls.AT_EMPTY_PATH, _ALLOW, _NOTIFY)
    if action == "open" and call.flags is not None and not reads_too:
        return by_bits(call.flags, syscalls.WRITING_FLAGS, _NOTIFY, _ALLOW)
    return [_NOTIFY]
