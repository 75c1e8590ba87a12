"""What /proc says about a worker's processes and their sockets."""

from __future__ import annotations

import os
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path

Address = IPv4Address | IPv6Address


def can_read_memory(pid: int) -> bool:
    """Paths and addresses are read from the caller's memory, which some machines forbid."""
    try:
        os.close(os.open(f"/proc/{pid}/mem", os.O_RDWR))
    except OSError:
        return False
    return True


def parent(thread: int) -> int:
    """A thread's process, or a process's parent."""
    status = Path(f"/proc/{thread}/status").read_bytes()
    process, above = map(int, re.findall(rb"\n(?:Tgid|PPid):\s+(\d+)", status))
    return above if process == thread else process


def sockets_under(pid: int) -> set[str]:
    """The inodes of the sockets that a process and its descendants hold."""
    children: dict[int, list[int]] = {}
    for each in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError):
            children.setdefault(parent(each), []).append(each)
    found, tree = set(), [pid]
    for each in tree:
        tree += children.get(each, ())
        with suppress(OSError):
            for name in os.listdir(f"/proc/{each}/fd"):
                with suppress(OSError):
                    found.update(
                        re.findall(r"^socket:.(\d+)", os.readlink(f"/proc/{each}/fd/{name}"))
                    )
    return found


def bound_to(address: Address, port: int) -> set[str]:
    """The inodes of the TCP and UDP sockets at this address, if it is one of this machine's."""
    found = set()
    for _, local, *_, inode in (row[:10] for row in _rows("tcp", "tcp6", "udp", "udp6")):
        words, _, own_port = local.partition(":")
        if int(own_port, 16) == port and inode != "0":
            parts = [int(words[n : n + 8], 16) for n in range(0, len(words), 8)]
            own = plain_address(struct.pack(f"{len(parts)}I", *parts))
            if own == address or own.is_unspecified or address.is_unspecified:
                found.add(inode)
    return found


def named(name: str, anywhere: bool = False) -> set[str]:
    """The inodes of the Unix sockets that were bound with this name, or with it in any folder."""
    names = ((row[6], " ".join(row[7:])) for row in _rows("unix"))
    return {inode for inode, own in names if name == (os.path.basename(own) if anywhere else own)}


def plain_address(packed: bytes | str) -> Address:
    """An IPv4 address also where IPv6 wraps one."""
    address = ip_address(packed)
    return getattr(address, "ipv4_mapped", None) or address


def _rows(*tables: str) -> Iterator[list[str]]:
    for table in tables:
        with suppress(FileNotFoundError):
            text = os.fsdecode(Path("/proc/net", table).read_bytes())
            yield from (line.split() for line in text.splitlines()[1:])
