"""What the text in front of a line says about the process that printed it."""

from __future__ import annotations

import re

_RANK = re.compile(
    r"(?:\b(?:rank|worker|process|ordinal|host|default)[ :=_-]{0,2}|\bxla:|\[1,)(\d{1,6})\b"
    r"|^\s*\[(\d{1,4})\]|^\s*(\d{1,4}): ",
    re.IGNORECASE,
)
# xla_dist prints the host's address and its number, and Ray a pid and an address.
_ADDRESS = re.compile(r"(?<![\d.])(\d{1,3}(?:\.\d{1,3}){3})(?![\d.])(?: \[(\d{1,6})\])?")
_PID = re.compile(r"\bpid[ :=]{1,2}(\d{1,10})\b", re.IGNORECASE)
_TIME = re.compile(
    r"\d{2,4}[-/]\d\d[-/]\d{2,4}T?|\b[IWEF]\d{4}\b|\d{1,2}:\d\d:\d\d(?:[.,]\d+)?|\d+\.\d{3,}"
)


def worker(prefix: str) -> str:
    """The parts of a prefix that are known to name a process, or nothing."""
    ranks = [str(int("".join(groups))) for groups in _RANK.findall(prefix)]
    addresses = [f"{number} {address}" for address, number in _ADDRESS.findall(prefix)]
    return " ".join([*ranks, *addresses, *_PID.findall(prefix)]).strip()


def label(prefix: str) -> str:
    """A prefix without its times. What is left may name a process, or only a step or a logger."""
    return " ".join(_TIME.sub("", prefix).split())


def natural(name: str) -> list[str]:
    """A key that sorts worker 2 before worker 10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]
