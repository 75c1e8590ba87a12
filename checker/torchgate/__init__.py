"""The API for workload authors: `workload`, `script`, `record`, `expect` and `kernel_cost`.

Importing this package loads the standard library only.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from torchgate.worker.entry.registry import script, workload
from torchgate.worker.process.kernel_costs import kernel_cost

if TYPE_CHECKING:
    from torchgate.worker.entry.expect import expect
    from torchgate.worker.entry.record import record

__all__ = ["expect", "kernel_cost", "record", "script", "workload"]
__version__ = "0.4.0"


def __getattr__(name: str) -> Any:
    """Load `record` and `expect` on first use, since they import torch."""
    if name == "record":
        from torchgate.worker.entry.record import record

        return record
    if name == "expect":
        from torchgate.worker.entry.expect import expect

        return expect
    raise AttributeError(f"module 'torchgate' has no attribute {name!r}")
