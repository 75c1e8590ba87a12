"""The private line between the checker and a worker, which prints cannot corrupt.

Requests are pickled, since a worker has no library to rebuild them from JSON. Replies are JSON,
since the checker must run nothing that a workload wrote.
"""

from __future__ import annotations

import json
import pickle
import socket
from collections.abc import Sequence
from typing import Any

from torchgate.model.messages import Request
from torchgate.model.snapshot import Failure

_HEADER = 4


class Channel:
    """Strictly request then reply, with optional file descriptors. Progress may come between."""

    def __init__(self, connection: socket.socket) -> None:
        connection.set_inheritable(False)
        self.connection = connection
        # Those that came with the last request.
        self.descriptors: list[int] = []

    def ask(self, request: Request[Any], descriptors: Sequence[int] = ()) -> None:
        self._send(pickle.dumps(request, protocol=4), descriptors)

    def next_request(self) -> Request[Any]:
        data, self.descriptors = self._receive()
        request: Request[Any] = pickle.loads(data)
        return request

    def answer(self, reply: object) -> None:
        key = "failure" if isinstance(reply, Failure) else "reply"
        self._send(json.dumps({key: reply}, default=vars).encode())

    def report_progress(self, so_far: object, seconds: float | None = None) -> None:
        """`so_far` has the reply's type. `seconds` is how much longer the checker should wait."""
        self._send(json.dumps({"progress": so_far, "seconds": seconds}, default=vars).encode())

    def next_answer(self) -> dict[str, Any]:
        return dict(json.loads(self._receive()[0]))

    def close(self) -> None:
        self.connection.close()

    def _send(self, body: bytes, descriptors: Sequence[int] = ()) -> None:
        data = len(body).to_bytes(_HEADER, "big") + body
        sent = socket.send_fds(self.connection, [data], descriptors) if descriptors else 0
        if sent < len(data):
            self.connection.sendall(data[sent:])

    def _receive(self) -> tuple[bytes, list[int]]:
        """No more than one message, since progress may follow it at once."""
        data, wanted = bytearray(), _HEADER
        descriptors: list[int] = []
        while len(data) < wanted:
            most = min(wanted - len(data), 1 << 16)
            chunk, received, _, _ = socket.recv_fds(self.connection, most, 2)
            if not chunk:
                raise EOFError
            data += chunk
            descriptors += received
            if len(data) >= _HEADER:
                wanted = _HEADER + int.from_bytes(data[:_HEADER], "big")
        return bytes(data[_HEADER:]), descriptors
