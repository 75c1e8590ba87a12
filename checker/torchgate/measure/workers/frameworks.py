"""What a worker has in place, beside torch, before it imports any of the user's code."""

from __future__ import annotations

import re
from dataclasses import dataclass

from torchgate.estimate import chips
from torchgate.measure.options import Options
from torchgate.model.chips import Chip
from torchgate.model.targets import framework_of
from torchgate.model.workload import Workload
from torchgate.virtual.cuda import launcher


@dataclass(frozen=True)
class Framework:
    # The device whose packages are imported.
    device: str = "cpu"
    # The variables that describe the virtual GPUs, if there are any.
    gpus: tuple[tuple[str, str], ...] = ()

    @staticmethod
    def of(workload: Workload) -> Framework:
        if workload.chip:
            return Framework.on(workload.chip, workload.local_devices)
        return Framework(framework_of(workload.device))

    @staticmethod
    def on(chip: Chip, count: int = 1) -> Framework:
        return Framework("cuda", tuple(launcher.describing(chip, count).items()))


TORCH = Framework()


def likely(text: str, options: Options) -> list[Framework]:
    """For a file whose workloads are not known yet. Any second one is for a file that needs a GPU.

    A wrong guess only costs time, unless the file uses its device as it is imported.
    """
    quoted = re.findall(r"""(?=["']([\w -]{2,40})["'])""", text) if "virtual" in text else []
    found = (chips.named(name, options.chips) for name in (options.virtual, *quoted) if name)
    gpus = [Framework.on(chip) for chip in filter(None, found)][:1]
    if "xla" in text:
        return [Framework("xla"), *gpus]
    return gpus if gpus and ("virtual" in text or "cuda" in text) else [TORCH, *gpus]
