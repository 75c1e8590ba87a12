"""Which paths a script may really change."""

from __future__ import annotations

from dataclasses import dataclass


def inside(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


@dataclass(frozen=True)
class WriteAccess:
    """The deepest of these paths around a file decides. Outside all of them it is protected."""

    writable: tuple[str, ...]
    # The user's own folders, which stay protected even inside a temporary folder.
    protected: tuple[str, ...]

    def allows(self, path: str) -> bool:
        around = (each for each in (*self.protected, *self.writable) if inside(path, each))
        return max(around, key=len, default=None) not in (None, *self.protected)
