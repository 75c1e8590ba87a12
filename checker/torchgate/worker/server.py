"""Answers the checker's requests. Any worker can fork another, which inherits its imports."""

from __future__ import annotations

import faulthandler
import importlib
import os
import signal
import socket
import sys
import traceback
from dataclasses import asdict

from torchgate.model.snapshot import Failure
from torchgate.worker import family, frames
from torchgate.worker.channel import Channel, Message

# Imported on first use, since most of these need torch and the checkout to be in place.
OPERATIONS = {
    "enter": "checkout",
    "preload": "loading",
    "load": "loading",
    "describe": "device",
    "count": "passes",
    "trace": "passes",
    "sample": "timer",
    "interleave": "timer",
    "count_instructions": "callgrind",
}


class Server:
    def __init__(self, descriptor: int) -> None:
        self.channel = Channel(socket.socket(fileno=descriptor))
        self.children: set[int] = set()
        family.adopt_orphans()

    def serve(self) -> None:
        while True:
            request, descriptors = self.channel.receive()
            operation = request.pop("op")
            if operation == "fork":
                self._fork(*descriptors)
            elif operation == "reap":
                self.channel.send({"status": self._reap(request["pid"])})
            else:
                self.channel.send(self._run(operation, request))

    def _fork(self, connection: int, output: int) -> None:
        pid = os.fork()
        if pid:
            self.children.add(pid)
            os.close(connection)
            os.close(output)
            self.channel.send({"pid": pid})
            return
        os.setsid()
        family.adopt_orphans()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.close(output)
        self.channel = Channel(socket.socket(fileno=connection))
        self.children = set()

    def _reap(self, pid: int) -> int:
        self.children.remove(pid)
        status = family.end(pid)
        family.end_children(spare=self.children)
        return status

    def _run(self, operation: str, request: Message) -> Message:
        if operation == "interleave":
            request["channel"] = self.channel
        try:
            module = importlib.import_module(f"torchgate.worker.{OPERATIONS[operation]}")
            reply: Message = getattr(module, operation)(**request)
        except BaseException as error:  # A workload may raise SystemExit too.
            return {"failure": asdict(explain(error))}
        return reply


def explain(error: BaseException) -> Failure:
    if isinstance(error, frames.Refusal):
        return Failure(error.problem, error.advice)
    summary = traceback.TracebackException.from_exception(error)
    summary.stack[:] = [f for f in summary.stack if not f.filename.startswith(frames.OWN)]
    places = [(f.filename, f.lineno or 0, f.name) for f in summary.stack]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno or 0, ""))
    if isinstance(error, SystemExit):
        message = f"exited through sys.exit({error.code!r})"
    else:
        first_line = str(error).strip().partition("\n")[0]
        message = f"raised {type(error).__name__}: {first_line}".removesuffix(": ")
    return Failure(
        message[:500],
        detail="".join(summary.format())[-4000:],
        locations=frames.locations(frames.keep_user(reversed(places)))[:3],
    )


def main(descriptor: int) -> None:
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    server = Server(descriptor)
    # No fork may keep its parent's line open, or the checker would not see the parent die.
    os.register_at_fork(after_in_child=lambda: server.channel.close())
    signal.signal(signal.SIGTERM, lambda *_: _leave())
    try:
        server.serve()
    except (EOFError, OSError):
        sys.stderr.flush()
    finally:
        _leave()


def _leave() -> None:
    family.end_children()
    os._exit(0)
