"""Answers the checker's requests. Any worker can fork another, which inherits its imports."""

from __future__ import annotations

import atexit
import faulthandler
import importlib
import os
import re
import shutil
import signal
import socket
import sys
import time
import traceback
from dataclasses import replace
from typing import Any

from torchgate.model import messages
from torchgate.model.snapshot import Failure
from torchgate.sandbox import seccomp
from torchgate.trace.stacks import Frame
from torchgate.virtual.cuda.records import FOLDER_VARIABLE
from torchgate.worker.errors import VIRTUAL_ADVICE, UserError
from torchgate.worker.lines import frames
from torchgate.worker.process import checkout, descendants
from torchgate.worker.process.channel import Channel
from torchgate.worker.torch_api import names

# Imported on first use, since most of these need torch and the checkout to be in place.
HANDLERS: dict[type[messages.Request[Any]], tuple[str, str]] = {
    messages.Enter: ("worker.process.checkout", "enter"),
    messages.Exit: ("worker.process.descendants", "exit_cleanly"),
    messages.Shell: ("worker.process.descendants", "run_shell"),
    messages.MountOverlays: ("sandbox.mounts", "mount"),
    messages.RestrictWrites: ("sandbox.landlock", "restrict"),
    messages.MakeStub: ("stubs.making", "make"),
    messages.ExpandStub: ("stubs.expanding", "expand"),
    messages.Preload: ("worker.entry.loading", "preload"),
    messages.PreloadLibraries: ("worker.entry.loading", "preload_libraries"),
    messages.Load: ("worker.entry.loading", "load"),
    messages.OpenDevice: ("worker.entry.loading", "open_device"),
    messages.Record: ("worker.entry.requests", "record"),
    messages.Sample: ("worker.entry.requests", "sample"),
    messages.Interleave: ("worker.entry.requests", "interleave"),
    messages.CountInstructions: ("worker.entry.requests", "count_instructions"),
}
_GIVEN_THE_CHANNEL = messages.Record, messages.Interleave
_NO_GPU = re.compile(
    r"not compiled with CUDA|cuda\.is_available\(\)|torch\._C. has no attribute ._cuda_"
    r"|\bno (supported |NVIDIA |CUDA )*(driver|GPU|CUDA)|have NCCL built in"
    r"|(GPU|CUDA)s?( device)? (is |are )?(required|not available|unavailable|not found)"
    r"|(requires?|needs?|only supported with) (an? )?(NVIDIA )?(GPU|CUDA)|support bf16/gpu",
    re.IGNORECASE,
)
# An error that may mean that the job wants more GPUs than the one that it has been shown.
_FEW_GPUS = re.compile(
    r"gpus|device_count|requested gpu|invalid (CUDA )?.?device|no slot|only has|n_?gpu|num_gpu",
    re.IGNORECASE,
)
_RESTARTED = "--restarted"


class Server:
    def __init__(self, descriptor: int) -> None:
        self.channel = Channel(socket.socket(fileno=descriptor))
        self.children: set[int] = set()
        descendants.adopt_orphans()

    def serve(self) -> None:
        while True:
            request = self.channel.next_request()
            if isinstance(request, messages.Fork):
                self._fork(*self.channel.descriptors)
            elif isinstance(request, messages.Reap):
                self.channel.answer(self._reap(request.pid))
            elif isinstance(request, messages.Restart):
                self._restart(request.command)
            elif isinstance(request, messages.HoldCalls):
                with socket.socket(fileno=self.channel.descriptors[0]) as checker:
                    self.channel.answer(seccomp.hold_calls(checker, request.reads_too))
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

    def _restart(self, python: tuple[str, ...]) -> None:
        self.channel.connection.set_inheritable(True)
        boot = os.path.join(os.path.dirname(__file__), "boot.py")
        descriptor = str(self.channel.connection.fileno())
        os.execvp(python[0], [*python, "-u", boot, _RESTARTED, descriptor])

    def _reap(self, pid: int) -> int:
        self.children.remove(pid)
        status = descendants.end(pid)
        descendants.end_children(spare=self.children)
        return status

    def _run(self, request: messages.Request[Any]) -> object:
        module, function = HANDLERS[type(request)]
        more = [self.channel] if isinstance(request, _GIVEN_THE_CHANNEL) else []
        try:
            request = checkout.with_ranks(request)
            handler = getattr(importlib.import_module(f"torchgate.{module}"), function)
            return handler(request, *more)
        except BaseException as error:  # A workload may raise SystemExit too.
            return explain(error)


def explain(error: BaseException) -> Failure:
    error = _cause(error)
    if isinstance(error, UserError):
        places = frames.locations(error.stack, 3)
        return Failure(error.problem, error.advice, "", places, error.kind, error.subject)
    summary = traceback.TracebackException.from_exception(error)
    summary.stack[:] = [f for f in summary.stack if not f.filename.startswith(frames.OWN)]
    stack = [(f.filename, f.lineno or 0, f.name) for f in summary.stack]
    if isinstance(error, SyntaxError) and error.filename:
        stack.append((error.filename, error.lineno or 0, ""))
    if isinstance(error, SystemExit):
        message = f"exited through sys.exit({error.code!r})"
    else:
        first_line, _, rest = str(error).strip().partition("\n")
        # torch raises a loader worker's error again, with its traceback as the message.
        if rest.startswith("Original Traceback"):
            first_line = rest.rpartition(f"{type(error).__name__}: ")[2].partition("\n")[0]
        message = f"raised {type(error).__name__}: {first_line}".removesuffix(": ")
    failure = Failure(
        message[:500],
        detail="".join(summary.format())[-4000:],
        locations=frames.locations(frames.keep_user(reversed(stack)), 3),
        kind="needs-framework" if _needs_xla(error, stack) else "raised",
    )
    if _needs_gpu(error, summary):
        return replace(failure, advice=VIRTUAL_ADVICE, kind="needs-gpu")
    if FOLDER_VARIABLE in os.environ and _FEW_GPUS.search(_said(error, summary)):
        return replace(failure, kind="needs-gpus")
    if isinstance(error, PermissionError) and error.filename:
        return replace(failure, kind="permission-denied", subject=str(error.filename))
    return failure


def _cause(error: BaseException) -> BaseException:
    """A program such as Hydra prints the error that it has caught, and then exits."""
    inner: BaseException | None = error
    while inner and not isinstance(inner, UserError):
        inner = inner.__context__
    while isinstance(error, SystemExit) and isinstance(error.code, int) and error.__context__:
        error = error.__context__
    return inner or error


def _said(error: BaseException, summary: traceback.TracebackException) -> str:
    last_line = (summary.stack[-1].line or "") if summary.stack else ""
    return f"{error} {last_line if isinstance(error, AssertionError) else ''}"


def _needs_gpu(error: BaseException, summary: traceback.TracebackException) -> bool:
    """By torch's words, a library's, or those of the program's own check."""
    return FOLDER_VARIABLE not in os.environ and bool(_NO_GPU.search(_said(error, summary)))


def _needs_xla(error: BaseException, stack: list[Frame]) -> bool:
    """Whether importing torch_xla is what failed."""
    module = (error.name or "") if isinstance(error, ImportError) else ""
    inside = any("torch_xla" in file.split(os.sep) for file, _, _ in stack)
    return inside or module.partition(".")[0] in ("torch_xla", names.XLA_NATIVE_MODULE)


def main(descriptor: int) -> None:
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    server, first, checker = Server(descriptor), os.getpid(), os.getppid()
    if _RESTARTED in sys.argv:
        sys.argv.remove(_RESTARTED)
        server.channel.answer(None)
    # No fork may keep its parent's line open, or the checker would not see the parent die.
    os.register_at_fork(after_in_child=lambda: server.channel.close())
    signal.signal(signal.SIGTERM, lambda *_: _leave())
    try:
        server.serve()
    except (EOFError, OSError):
        if os.getpid() == first:
            _clean_up_if_killed(checker)
        sys.stderr.flush()
    finally:
        _leave()


def _clean_up_if_killed(checker: int) -> None:
    """A checker that got SIGKILL left its scratch folder, which may hold a script's checkpoints."""
    descendants.end_children()
    deadline = time.monotonic() + 1  # Its connection closes a moment before it ends.
    while os.getppid() == checker and time.monotonic() < deadline:
        time.sleep(0.01)
    if os.getppid() != checker and (scratch := checkout.scratch()):
        shutil.rmtree(scratch, ignore_errors=True)


def _leave() -> None:
    descendants.end_children()
    os._exit(0)
