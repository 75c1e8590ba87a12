"""Keeps other people's text inert in GitHub's Markdown."""

from __future__ import annotations

import re
from collections.abc import Iterable

from torchgate.report.text import inert

_SPECIAL = re.compile(r"[\\`*_\[\]<>&|~$!#]|^[-+=]|(?<=^\d)[.)]|(?<=^\d\d)[.)]")
# GitHub links these after rendering, so only a character between their parts stops it.
_AUTOLINK = re.compile(r"(@|\\#|GH-|www|:(?=//)|(?<![:\w]):(?=[\w+\\-]+:))", re.IGNORECASE)
MAX_TEXT = 600


def clip(value: str, limit: int = MAX_TEXT) -> str:
    value = inert(value[: limit + 1])
    return value if len(value) <= limit else f"{value[: limit - 1]}…"


def text(value: str) -> str:
    escaped = _SPECIAL.sub(lambda match: f"\\{match[0]}", clip(value).strip())
    return _AUTOLINK.sub(r"\1&#8203;", escaped)


def code(value: str, limit: int = 240) -> str:
    value = clip(value, limit).strip()
    fence = "`" * (_longest_ticks(value) + 1)
    pad = " " if "`" in value else ""
    return f"{fence}{pad}{value}{pad}{fence}" if value else ""


def cell(value: str) -> str:
    """A code span in a table, where a pipe would end the cell and a backslash could unescape it."""
    return code(value.replace("\\", "\N{REVERSE SOLIDUS OPERATOR}")).replace("|", "\\|")


def block(lines: Iterable[str], language: str = "text") -> str:
    body = "\n".join(clip(line, 1200) for line in lines)
    fence = "`" * max(3, _longest_ticks(body) + 1)
    return f"{fence}{language}\n{body}\n{fence}"


def _longest_ticks(value: str) -> int:
    return max(map(len, re.findall("`+", value)), default=0)
