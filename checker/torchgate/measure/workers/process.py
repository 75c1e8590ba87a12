"""A handle on one worker process: requests, its output, its timeout and its end."""

from __future__ import annotations

import os
import re
import select
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import msgspec

from torchgate.measure.workers import host_memory
from torchgate.measure.workers.output import MAX_OUTPUT, Output
from torchgate.model.messages import Exit, Fork, Reap, Reply, Request
from torchgate.model.snapshot import Failure, FailureKind
from torchgate.model.units import amount
from torchgate.sandbox.refusals import Refusal, Refusals, user_frames
from torchgate.sandbox.supervisor import Supervisor
from torchgate.virtual.cuda.records import UNMODELLED_WORDS
from torchgate.worker.errors import NOT_MODELLED_ADVICE
from torchgate.worker.process import channel
from torchgate.worker.process.channel import Channel

BOOT = Path(channel.__file__).with_name("boot.py")
WORKER = BOOT.parents[1]
TAIL = 4000
HOUSEKEEPING_SECONDS = 120
# libtpu gives no error code, so busy chips are known by the kernel's words or by its own.
_BUSY = re.compile(
    r"Device or resource busy|already in use by (another )?process|libtpu multi-process lockfile"
)
_PF_EXITING = 0x4
EXIT_SECONDS = 60
# More than a process can fill between two looks at it.
SPARE_MEMORY = 1 << 30
Echo = Callable[[str], None]
# Ctrl-C reaches the main thread only. This passes it on to the others.
cancelled = threading.Event()


def pause(seconds: float) -> None:
    if cancelled.wait(seconds):
        raise KeyboardInterrupt


class WorkerError(Exception):
    def __init__(self, failure: Failure, so_far: Any = None) -> None:
        super().__init__(failure.message)
        self.so_far = so_far
        if failure.kind != "tpu-stayed-busy" and _BUSY.search(failure.message + failure.detail):
            failure = replace(failure, kind="tpu-busy")
        self.failure = failure


class Worker:
    def __init__(
        self, connection: socket.socket, output: int, pid: int, end: Callable[[], int], root: Path
    ) -> None:
        self.channel = Channel(connection)
        self.output = output
        self.pid = pid
        # Runs once the process has ended.
        self.cleanup = ExitStack()
        self.refusals = Refusals(pid, [str(root)])
        # What reviews its system calls, and so its forks', if anything does.
        self.supervisor: Supervisor | None = None
        self._end = end
        self.status: int | None = None
        self.busy = False
        # The latest progress of the request that it is answering, which has the reply's type.
        self.so_far: Any = None
        self.lock = threading.RLock()
        self.children: set[int] = set()
        # Whether it may hold a TPU's chips, which a killed process releases late.
        self.exits_cleanly = False
        # Whether to end it before it takes the last of this machine's memory.
        self.guards_host_memory = False
        self.printed = Output()
        os.set_blocking(output, False)

    @staticmethod
    def start(command: Sequence[str], environ: Mapping[str, str], root: Path) -> Worker:
        ours, theirs = socket.socketpair()
        output, write_end = os.pipe()
        try:
            process = subprocess.Popen(
                [*command, "-u", str(BOOT), str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=write_end,
                stderr=write_end,
                pass_fds=[theirs.fileno()],
                env=environ,
                cwd=root,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            ours.close()
            os.close(output)
            raise WorkerError(Failure(f"{command[0]} could not be started: {error}")) from error
        finally:
            theirs.close()
            os.close(write_end)
        return Worker(ours, output, process.pid, lambda: _stop(process), root)

    def fork(self, root: Path) -> Worker:
        ours, theirs = socket.socketpair()
        output, write_end = os.pipe()
        try:
            with self.lock:
                pid = self.call(Fork(), HOUSEKEEPING_SECONDS, pass_on=(theirs.fileno(), write_end))
                self.children.add(pid)
        except BaseException:
            ours.close()
            os.close(output)
            raise
        finally:
            theirs.close()
            os.close(write_end)
        child = Worker(ours, output, pid, lambda: self._reap(pid), root)
        child.supervisor = self.supervisor
        return child

    def call(
        self,
        request: Request[Reply],
        timeout: float,
        echo: Echo | None = None,
        pass_on: Sequence[int] = (),
    ) -> Reply:
        """`echo` gets the start of whatever the worker printed meanwhile."""
        if self.status is not None:
            raise WorkerError(Failure("its parent process had ended"))
        self.busy, self.so_far = True, None
        try:
            with suppress(OSError):  # The wait finds out why.
                self.channel.ask(request, pass_on)
            reply = self._wait(timeout, request.reply_type())
        finally:
            if (shown := self.printed.take()) and echo:
                echo(shown)
        self.busy = False
        if "failure" in reply:
            raise self._error(msgspec.convert(reply["failure"], Failure))
        return cast(Reply, msgspec.convert(reply["reply"], request.reply_type()))

    def close(self) -> int:
        """End the process and all that it started, and return its exit code."""
        if self.exits_cleanly and not self.busy:
            self.exits_cleanly = False
            with suppress(WorkerError):  # It ends instead of answering.
                self.call(Exit(), EXIT_SECONDS)
        if self.status is None:
            self.status = -signal.SIGKILL
            try:
                self.status = self._end()
                self._drain()
            finally:
                self.channel.close()
                os.close(self.output)
                self.cleanup.close()
        return self.status

    def _error(self, failure: Failure) -> WorkerError:
        refused = self.refusals.shown()
        if failure.kind == "permission-denied" and self.refusals.stacks and not self.supervisor:
            refused = [Refusal(failure.subject, is_peer=False)]  # Landlock tells nobody.
        advice = " ".join((failure.advice, *map(str, refused))).strip()
        subject = failure.subject or (refused[0].subject if refused else "")
        return WorkerError(replace(failure, advice=advice, subject=subject), self.so_far)

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _reap(self, pid: int) -> int:
        # After Ctrl-C a reply may be outstanding. The first process then ends all the others.
        with self.lock, suppress(WorkerError):
            try:
                if not self.busy:
                    return self.call(Reap(pid), HOUSEKEEPING_SECONDS)
            finally:
                self.children.discard(pid)
        return -signal.SIGKILL

    def _wait(self, timeout: float, kind: Any) -> dict[str, Any]:
        deadline = time.monotonic() + timeout
        poll = select.poll()
        poll.register(self.channel.connection, select.POLLIN)
        poll.register(self.output, select.POLLIN)
        while (left := deadline - time.monotonic()) > 0:
            pause(0)
            ready = dict(poll.poll(min(left, 0.25) * 1000))
            if self.output in ready and not self._drain():
                poll.unregister(self.output)
            if self.printed.is_flood:
                self.close()
                limit = amount(MAX_OUTPUT, "bytes")
                advice = "Print less in the set-up and the step."
                raise self._error(Failure(f"flooded its output with more than {limit}", advice))
            if self.guards_host_memory:
                self._check_host_memory()
            if self.channel.connection.fileno() in ready:
                try:
                    answer = self.channel.next_answer()
                except (EOFError, OSError, ValueError):
                    raise self._ended() from None
                if "progress" not in answer:
                    return answer
                self.so_far = msgspec.convert(answer["progress"], kind)
                if answer["seconds"]:
                    deadline = time.monotonic() + (timeout := answer["seconds"])
        self._close_with_traceback()
        raise self._failure(
            "timed-out", f"timed out after {timeout:g} s", "If it is only slow, raise its timeout."
        )

    def _close_with_traceback(self) -> None:
        """The worker answers this signal with where it is."""
        with suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGUSR1)
            time.sleep(0.2)
        self.close()

    def _check_host_memory(self) -> None:
        if (
            (left := host_memory.available())
            < SPARE_MEMORY
            < (used := host_memory.of_process(self.pid))
        ):
            self._close_with_traceback()
            raise self._failure(
                "host-full",
                f"needs more than {amount(used + left, 'bytes')} on the host, which is all that "
                "this machine has free",
                "A large tensor on a virtual chip takes none, so make what this line makes there, "
                "or load less at once. `torchgate stub` makes a checkpoint that takes none.",
            )

    def _drain(self) -> bool:
        """Read what has been printed, and say whether more can come."""
        with suppress(BlockingIOError):
            while not self.printed.is_flood:
                if not (data := os.read(self.output, 1 << 16)):
                    return False
                self.printed.add(data)
        return True

    def _ended(self) -> WorkerError:
        """Why the worker's connection closed without an answer."""
        if program := _running_program(self.pid):
            self.close()
            return self._failure(
                "crashed",
                f"replaced its process with {program}, as os.execv does, or closed torchgate's "
                "connection",
                "Measure the program that it starts, and set any variables for it with env=.",
            )
        ending = _ending(self.close())
        if call := self.printed.unmodelled:
            message = f"was not measured, since {UNMODELLED_WORDS}{call}"
            return self._failure("not-modelled", message, NOT_MODELLED_ADVICE)
        return self._failure("crashed", f"{ending}: {self.printed.fatal}".removesuffix(": "))

    def _failure(self, kind: FailureKind, message: str, advice: str = "") -> WorkerError:
        text = self.printed.end()
        own = user_frames(text, self.refusals.roots)
        lines = [line for line in text.splitlines() if str(WORKER) not in line]
        detail = "\n".join(line[:300] for line in lines if not line.startswith("Extension modules"))
        return self._error(Failure(message, advice, detail.strip()[-TAIL:], own[:3], kind))


def _running_program(pid: int) -> str:
    """Empty if the process is ending."""
    with suppress(OSError):
        name, _, fields = Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")
        if not int(fields.split()[6]) & _PF_EXITING:
            return name.partition("(")[2]
    return ""


def _ending(status: int) -> str:
    if status >= 0:
        return f"exited with status {status} before it had finished"
    name = next((each.name for each in signal.Signals if each == -status), f"signal {-status}")
    if name == "SIGKILL":
        return "was killed by SIGKILL, perhaps for lack of memory"
    return f"crashed with {name} ({signal.strsignal(-status)})"


def _stop(process: subprocess.Popen[bytes]) -> int:
    """On SIGTERM the first worker ends every descendant before itself."""
    with suppress(subprocess.TimeoutExpired):
        process.wait(0.02)
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(10)
    process.kill()
    return process.wait()
