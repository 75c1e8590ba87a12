"""What a worker has printed: its start, its end, and the lines that say why it stopped."""

from __future__ import annotations

import re

from torchgate.model.units import amount
from torchgate.virtual.cuda.records import UNMODELLED_WORDS

MAX_OUTPUT = 8 << 20
MAX_SHOWN = 16 << 10
MAX_LINE = 64 << 10
# How native code such as libtpu gives its reason, before a stack dump that may be long.
_FATAL = re.compile(rb"^(?:F\d{4} [^\]\n]*\] |  what\(\): +|ERROR: (?=.*flag))(.+)", re.MULTILINE)
_UNMODELLED = re.compile(rb"^%s(.+)" % UNMODELLED_WORDS.encode(), re.MULTILINE)
# A progress bar draws over its own line, and one below another moves the cursor up again.
_DRAWN_OVER = re.compile(rb"^[^\n]*\r(?=[^\r\n])", re.MULTILINE)
_DRAWN_BELOW = re.compile(rb"\n+\r[^\n\r]*?(?:\x1b\[A)+")


class Output:
    def __init__(self) -> None:
        self.count, self.start, self.tail, self.line = 0, bytearray(), b"", b""
        self.fatal = self.unmodelled = ""

    @property
    def is_flood(self) -> bool:
        return self.count > MAX_OUTPUT

    def add(self, data: bytes) -> None:
        """Of a progress bar, only its last state is kept."""
        text = _DRAWN_OVER.sub(b"", _DRAWN_BELOW.sub(b"", self.line + data))
        end = len(text) if len(text) > MAX_LINE else text.rfind(b"\n") + 1
        self._keep(text[:end])
        self.line = text[end:]

    def take(self) -> str:
        """The start of what has been printed since the last call."""
        self.end()
        shown, more = self.start.decode(errors="replace").rstrip(), self.count - len(self.start)
        self.count, self.start = 0, bytearray()
        return f"{shown}\n… and {amount(more, 'bytes')} more" if more else shown

    def end(self) -> str:
        self._keep(self.line)
        self.line = b""
        return self.tail.decode(errors="replace")

    def _keep(self, lines: bytes) -> None:
        self.count += len(lines)
        self.start += lines[: MAX_SHOWN - len(self.start)]
        self.tail = (self.tail + lines)[-MAX_SHOWN:]
        self.fatal = self.fatal or _first(_FATAL, lines)
        self.unmodelled = self.unmodelled or _first(_UNMODELLED, lines)


def _first(pattern: re.Pattern[bytes], lines: bytes) -> str:
    found = pattern.search(lines)
    return found[1][:400].decode(errors="replace").strip() if found else ""
