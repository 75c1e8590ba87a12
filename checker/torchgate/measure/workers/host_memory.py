"""How much memory this machine, or its container, has left."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path

CGROUP = Path("/sys/fs/cgroup")


def available() -> int:
    memory = _field(Path("/proc/meminfo"), "MemAvailable:") << 10
    with suppress(OSError, ValueError):  # There is no limit.
        limit, used = (int((CGROUP / f"memory.{each}").read_text()) for each in ("max", "current"))
        files = sum(_field(CGROUP / "memory.stat", f"{each}active_file") for each in ("", "in"))
        memory = min(memory, limit - used + files)
    return memory


def of_process(pid: int) -> int:
    """Without the files that it has mapped, which the kernel can drop."""
    try:
        return _field(Path(f"/proc/{pid}/status"), "RssAnon:") << 10
    except OSError:
        return 0


def _field(file: Path, name: str) -> int:
    found = re.search(rf"^{name}\s+(\d+)", file.read_text(errors="replace"), re.MULTILINE)
    return int(found[1]) if found else 0
