"""Answers a workload's DNS queries in place of its name server, so that no query leaves unasked."""

from __future__ import annotations

import re
import socket
import struct
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from torchgate.sandbox.calls import Call
from torchgate.sandbox.processes import Address

PORT = 53
_VERSIONS = {1: 4, 28: 6}  # By the type of record.
_HEADER_SIZE, _RECURSIVE_ANSWER, _NO_SUCH_NAME = 12, 0x8180, 3
# A record's name is a pointer to the question's.
_QUESTION_NAME, _INTERNET = 0xC000 | _HEADER_SIZE, 1
# More might not fit the 512 bytes that a resolver expects.
_MAX_RECORDS = 8
LookUp = Callable[[str], Sequence[Address]]


def take_over(call: Call, look_up: LookUp) -> int:
    """Swap the socket that is connecting to a name server for one that leads here."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        theirs.setblocking(False)
        call.give(theirs.fileno(), call.arguments[0] & 0xFFFFFFFF)
    threading.Thread(target=_serve, args=(ours, look_up), daemon=True).start()
    return 0


def _serve(connection: socket.socket, look_up: LookUp) -> None:
    with connection, suppress(OSError, IndexError, struct.error):
        while query := connection.recv(4096):
            connection.send(_answer(query, look_up))


def _answer(query: bytes, look_up: LookUp) -> bytes:
    labels, end = [], _HEADER_SIZE
    while length := query[end]:
        labels.append(query[end + 1 : end + 1 + length].decode(errors="replace").lower())
        end += 1 + length
    (kind,) = struct.unpack_from("!H", query, end + 1)
    found = look_up(_as_typed(".".join(labels))) if kind in _VERSIONS else ()
    records = [
        struct.pack("!HHHIH", _QUESTION_NAME, kind, _INTERNET, 0, len(each.packed)) + each.packed
        for each in found
        if each.version == _VERSIONS[kind]
    ][:_MAX_RECORDS]
    flags = _RECURSIVE_ANSWER | (0 if found else _NO_SUCH_NAME)
    header = query[:2] + struct.pack("!5H", flags, 1, len(records), 0, 0)
    return b"".join((header, query[_HEADER_SIZE : end + 5], *records))


def _as_typed(name: str) -> str:
    """Without the search domain that a resolver adds."""
    with suppress(OSError):
        settings = Path("/etc/resolv.conf").read_text(errors="replace")
        for domain in " ".join(re.findall(r"^(?:search|domain)\s(.*)", settings, re.M)).split():
            if name.endswith(suffix := f".{domain.strip('.')}"):
                return name.removesuffix(suffix)
    return name
