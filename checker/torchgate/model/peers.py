"""A peer as `network` names it: HOST, HOST:PORT, a URL, or the path of a Unix socket."""

from __future__ import annotations

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

ANY_PEER = "*"


@dataclass(frozen=True)
class Peer:
    # It may hold `*`.
    host: str
    port: int | None = None

    @staticmethod
    def parse(text: object) -> Peer:
        wrong = ValueError(f'network must list peers such as "host" or "host:443", not {text!r}')
        if not isinstance(text, str):
            raise wrong
        if (text := text.strip()).startswith(("/", "@")):
            return Peer(text)
        is_bare_ipv6 = re.fullmatch(r"[\da-fA-F]*(:[\da-fA-F.]*){2,}", text)
        try:
            url = urlsplit(text if "//" in text else f"//[{text}]" if is_bare_ipv6 else f"//{text}")
            host, port = url.hostname or "", url.port
        except ValueError:
            raise wrong from None
        if not re.fullmatch(r"[\w.:*-]+", host) or (url.path.strip("/") and not url.scheme):
            raise wrong
        return Peer(host.rstrip("."), port)

    def covers(self, host: str, port: int | None) -> bool:
        return fnmatchcase(host, self.host) and (self.port in (None, port) or port is None)

    def __str__(self) -> str:
        if self.port is None:
            return self.host
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
