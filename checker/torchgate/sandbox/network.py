"""Lets a workload reach only its own sockets and the peers that are named."""

from __future__ import annotations

import errno
import os
import re
import socket
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from torchgate.model.peers import Peer
from torchgate.sandbox import calls, dns, processes
from torchgate.sandbox.calls import Call
from torchgate.sandbox.processes import Address
from torchgate.sandbox.refusals import Refusals

# The C library asks these about users and groups.
_ACCOUNTS = ("/var/lib/sss/pipes/*", "/run/systemd/userdb/*", "*/run/nslcd/socket")
# It tries these first for a host's address, and does without them.
_OPTIONAL = re.compile(r"/run/(nscd|systemd/resolve|avahi-daemon|dbus)/")
# Google's metadata server, libtpu's ports on a slice's hosts, and NVIDIA's daemons.
_TPU_PEERS = ("metadata.google.internal", "169.254.169.254", "localhost:8353", "localhost:8431")
_TPU_PORTS = range(8470, 8484)
_GPU_PEERS = ("/run/nvidia*", "/var/run/nvidia*", "/tmp/nvidia-mps/*", "@cuda-*", "localhost:6666")
_TPU_HOSTS = ("TPU_WORKER_HOSTNAMES", "TPU_PROCESS_ADDRESSES", "MEGASCALE_COORDINATOR_ADDRESS")


def peers_of_runtime(is_tpu: bool, environ: Mapping[str, str]) -> Iterator[Peer]:
    """What the runtime of a real accelerator must reach."""
    yield from map(Peer.parse, _TPU_PEERS if is_tpu else _GPU_PEERS)
    yield from (Peer("*", port) for port in _TPU_PORTS if is_tpu)
    hosts = [host for name in _TPU_HOSTS * is_tpu for host in environ.get(name, "").split(",")]
    for each in (*hosts, f"{environ.get('MASTER_ADDR', '')}:{environ.get('MASTER_PORT', 29500)}"):
        with suppress(ValueError):
            peer = Peer.parse(each)
            # A port is known, or else the host's own services would be open too.
            yield from [peer] if peer.port else (Peer(peer.host, port) for port in _TPU_PORTS)


class Network:
    def __init__(self, pid: int, peers: Iterable[Peer], refusals: Refusals) -> None:
        self.pid = pid
        self.peers = [*peers, *map(Peer, _ACCOUNTS)]
        self.refusals = refusals
        # What each name has resolved to. A large service gives other addresses each time.
        self.addresses: dict[str, set[Address]] = {}

    def review(self, call: Call) -> int | None:
        for address in call.addresses():
            kind = calls.family(address)
            if kind in (socket.AF_INET, socket.AF_INET6) and len(address) >= 16:
                packed = address[4:8] if kind == socket.AF_INET else address[8:24].ljust(16, b"\0")
                host, port = processes.plain_address(packed), int.from_bytes(address[2:4], "big")
                if port == dns.PORT and call.syscall.name == "connect":
                    return dns.take_over(call, lambda name: self._look_up(name, call.thread))
                self._review_host(call, host, port)
            elif kind == socket.AF_UNIX:
                self._review_unix(call, calls.unix_name(address))
            elif kind not in (socket.AF_UNSPEC, socket.AF_NETLINK):
                raise PermissionError(errno.EACCES, "")
        return None

    def allows(self, host: str, port: int | None) -> bool:
        return any(peer.covers(host, port) for peer in self.peers)

    def owns(self, sockets: set[str]) -> bool:
        return not sockets.isdisjoint(processes.sockets_under(self.pid))

    def _review_host(self, call: Call, host: Address, port: int) -> None:
        if self.allows(str(host), port):
            return
        is_local = _is_local(host)
        listening = processes.bound_to(host, port) if is_local else set()
        if listening and self.owns(listening):
            return
        # The workload finds some names in /etc/hosts, without a query.
        for peer in self.peers:
            if peer.port in (None, port) and peer.host not in self.addresses:
                self._resolve(peer.host)
        names = [name for name, known in list(self.addresses.items()) if host in known]
        if any(self.allows(name, port) for name in names):
            return
        if is_local and not listening:  # It may be waiting for a server of its own to start.
            raise ConnectionRefusedError(errno.ECONNREFUSED, "")
        raise self.refusals.of_peer(Peer(next(iter(names), str(host)), port), call.thread)

    def _review_unix(self, call: Call, name: str) -> None:
        listening = processes.named(name)
        if self.allows(name, None) or (listening and self.owns(listening)):
            return
        if _OPTIONAL.search(name):
            raise FileNotFoundError(errno.ENOENT, name)
        # The same socket may be reached by another path, or lie in another network namespace.
        path = f"/proc/{call.thread}/{'root' if name.startswith('/') else 'cwd'}/{name}"
        if not (listening or os.path.exists(path)):
            raise OSError(errno.ECONNREFUSED if name.startswith("@") else errno.ENOENT, name)
        if listening or not self.owns(processes.named(os.path.basename(name), anywhere=True)):
            raise self.refusals.of_peer(Peer(name), call.thread)

    def _look_up(self, name: str, thread: int) -> list[Address]:
        named = (peer for peer in self.peers if peer.host != "*" or peer.port not in _TPU_PORTS)
        if name == socket.gethostname().lower() or any(each.covers(name, None) for each in named):
            return self._resolve(name)
        self.refusals.of_peer(Peer(name), thread)
        return []

    def _resolve(self, name: str) -> list[Address]:
        found = []
        if not re.search(r"[*/@]", name):
            with suppress(OSError, ValueError):
                listed = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
                found = [processes.plain_address(str(each[4][0])) for each in listed]
        self.addresses.setdefault(name, set()).update(found)
        return found


def _is_local(host: Address) -> bool:
    """Only one of this machine's addresses can be bound. Nothing is sent."""
    kind = socket.AF_INET if host.version == 4 else socket.AF_INET6
    with suppress(OSError), socket.socket(kind, socket.SOCK_DGRAM) as trial:
        trial.bind((str(host), 0))
        return not host.is_multicast
    return host.is_loopback
