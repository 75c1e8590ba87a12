"""Small files that stand for checkpoints and data, and the full-sized files that are made of them.

This runs in the measured Python, which has pyarrow or Pillow if the job reads such files.

A range of numbers is rounded. One of whole numbers that begins under 1,000 and ends under 2²⁰ is
exact, since those are classes or tokens. A table's keys are replaced if over 16 of them are each in
under half of its rows. A checkpoint's settings are exact, so do not stub one that has a secret
number among them.
"""

from __future__ import annotations

import os

VERSION = 1
FOLDER = "stubs"
SUFFIX = ".stub"
# Every made-up file has this time of change, which it keeps through links, copies and mounts.
MADE_UP_TIME = 946_684_802


class UnknownFormat(Exception):
    """The message says what the file is, or why it cannot be read."""


def mark(path: str | os.PathLike[str]) -> None:
    os.utime(path, (MADE_UP_TIME, MADE_UP_TIME))


def is_made_up(path: str | os.PathLike[str]) -> bool:
    return os.path.isfile(path) and os.stat(path).st_mtime == MADE_UP_TIME
