"""Answers the checker's requests. Any worker can fork another, which inherits its imports."""

from __future__ import annotations

import atexit
import faulthandler
import importlib
import os
import signal
import socket
import sys
import traceback
from typing import Any

from torchgate.model import messages
from torchgate.model.snapshot import Failure
from torchgate.worker import descendants, frames
from torchgate.worker.channel import Channel

# Imported on first use, since most of these need torch and the checkout to be in place.
HANDLERS: dict[type[messages.Request[Any]], tuple[str, str]] = {
    messages.Enter: ("checkout", "enter"),
    messages.ListInstalled: ("checkout", "installed"),
    messages.Preload: ("loading", "preload"),
    messages.PreloadLibraries: ("loading", "preload_libraries"),
    messages.Exit: ("descendants", "exit_cleanly"),
    messages.Load: ("loading", "load"),
    messages.OpenDevice: ("passes", "open_device"),
    messages.Count: ("passes", "count"),
    messages.Trace: ("passes", "trace"),
    messages.Sample: ("timer", "sample"),
    messages.Interleave: ("timer", "interleave"),
    messages.CountInstructions: ("callgrind", "count_instructions"),
    messages.Shell: ("descendants", "run_shell"),
}


class Server:
    def __init__(self, descriptor: int) -> None:
        self.channel = Channel(socket.socket(fileno=descriptor))
        self.children: set[int] = set()
        descendants.adopt_orphans()

    def serve(self) -> None:
        while True:
            request, descriptors = self.channel.next_request()
            if isinstance(request, messages.Fork):
                self._fork(*descriptors)
            elif isinstance(request, messages.Reap):
                self.channel.answer(self._reap(request.pid))
            else:
                self.channel.answer(self._run(request))

    def _fork(self, connection: int, output: int) -> None:
        pid = os.fork()
        if pid:
            self.children.add(pid)
            os.close(connection)
            os.close(output)
            self.channel.answer(pid)
            return
        os.setsid()
        atexit._clear()  # What the parent made, such as a temporary folder, serves later forks too.
        descendants.adopt_orphans()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.close(output)
        self.channel = Channel(socket.socket(fileno=connection))
        self.children = set()

    def _reap(self, pid: int) -> int:
        self.children.remove(pid)
        status = descendants.end(pid)
        descendants.end_children(spare=self.children)
        return status

    def _run(self, request: messages.Request[Any]) -> object:
        module, function = HANDLERS[type(request)]
        more = [self.channel] if isinstance(request, messages.Interleave) else []
        try:
            handler = getattr(importlib.import_module(f"torchgate.worker.{module}"), function)
            return handler(request, *more)
        except BaseException as error:  # A workload may raise SystemExit too.
            return explain(error)


def explain(error: BaseException) -> Failure:
    if isinstance(error, frames.Refusal):
        return Failure(error.problem, error.advice, locations=frames.locations(error.stack, 3))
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
        locations=frames.locations(frames.keep_user(reversed(places)), 3),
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
    descendants.end_children()
    os._exit(0)
