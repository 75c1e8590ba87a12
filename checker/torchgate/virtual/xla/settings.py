"""What the launcher tells a worker, and the compiler process under it, through the environment."""

from __future__ import annotations

import json
import os
from dataclasses import asdict, dataclass

VARIABLE = "TORCHGATE_TPU_SETTINGS"
# The plugin reads these two.
SLICE_VARIABLE = "TORCHGATE_TPU"
COMPILER_VARIABLE = "TORCHGATE_TPU_COMPILER"
COMPILER_ARGUMENT = "--tpu-compiler"


@dataclass(frozen=True)
class Settings:
    plugin: str
    cpu_compiler: str
    # The folder that keeps partitioned programs, and the one that lasts as long as the check.
    programs: str
    scratch: str
    chips: int

    def __str__(self) -> str:
        return json.dumps(asdict(self))


def is_virtual() -> bool:
    return VARIABLE in os.environ


def read() -> Settings:
    return Settings(**json.loads(os.environ[VARIABLE]))
