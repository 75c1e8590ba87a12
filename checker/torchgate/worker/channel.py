"""The private line between the checker and a worker, which prints cannot corrupt."""

from __future__ import annotations

import json
import socket
from collections.abc import Sequence
from typing import Any

Message = dict[str, Any]


class Channel:
    """One JSON object a line, strictly request then reply, with optional file descriptors."""

    def __init__(self, connection: socket.socket) -> None:
        connection.set_inheritable(False)
        self.connection = connection

    def send(self, message: Message, descriptors: Sequence[int] = ()) -> None:
        data = json.dumps(message).encode() + b"\n"
        sent = socket.send_fds(self.connection, [data], descriptors) if descriptors else 0
        if sent < len(data):
            self.connection.sendall(data[sent:])

    def receive(self) -> tuple[Message, list[int]]:
        data = bytearray()
        descriptors: list[int] = []
        while not data.endswith(b"\n"):
            chunk, received, _, _ = socket.recv_fds(self.connection, 1 << 16, 2)
            if not chunk:
                raise EOFError
            data += chunk
            descriptors += received
        return json.loads(data), descriptors

    def close(self) -> None:
        self.connection.close()
