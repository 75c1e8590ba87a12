"""What a worker has in place, beside torch, before it imports any of the user's code."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from torchgate.formats import chips
from torchgate.measure.options import Options
from torchgate.measure.workers.process import BOOT, WorkerError
from torchgate.model.chips import Chip, device_of_chip
from torchgate.model.snapshot import Failure
from torchgate.model.targets import framework_of
from torchgate.model.workload import Workload
from torchgate.virtual.building import BuildError
from torchgate.virtual.cuda import launcher as virtual_gpu
from torchgate.virtual.xla import launcher as virtual_tpu

# NumPy's threads spin while they wait for each other, so on a busy machine a call can take 30
# times its CPU time.
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}


@dataclass(frozen=True)
class Framework:
    # The device whose packages are imported.
    device: str = "cpu"
    # The virtual chip, if there is one, and how many GPUs of that kind the host has.
    chip: Chip | None = None
    gpus: int = 0

    @staticmethod
    def of(workload: Workload) -> Framework:
        if workload.chip:
            return Framework.on(workload.chip, workload.local_devices)
        return Framework(framework_of(workload.device))

    @staticmethod
    def on(chip: Chip, count: int = 1) -> Framework:
        return Framework(chip.device, chip, 0 if chip.tpu else count)

    def variables(
        self, python: Sequence[str], environ: Mapping[str, str], root: Path, scratch: str
    ) -> dict[str, str]:
        """Those that describe its virtual chip."""
        if not (self.chip and self.chip.tpu):
            return virtual_gpu.describing(self.chip, self.gpus) if self.chip else {}
        with _explaining("TPU"):
            own = virtual_tpu.variables(self.chip, python, str(BOOT), environ, root, scratch)
        return own | _ONE_THREAD


TORCH = Framework()


def virtual_gpu_variables(
    python: Sequence[str], environ: Mapping[str, str], root: Path, scratch: str
) -> dict[str, str]:
    with _explaining("GPU"):
        return virtual_gpu.preloading(python, environ, root, scratch) | _ONE_THREAD


@contextmanager
def _explaining(kind: str) -> Iterator[None]:
    try:
        yield
    except BuildError as error:
        message = f"the virtual {kind} cannot start: {error.problem}"
        raise WorkerError(Failure(message, error.advice, error.output)) from None


def likely(text: str, options: Options) -> list[Framework]:
    """For a file whose workloads are not known yet. Any second one is for a file that needs a GPU.

    A wrong guess only costs time, unless the file uses its device as it is imported.
    """
    quoted = re.findall(r"""(?=["']([\w -]{2,40})["'])""", text) if "virtual" in text else []
    chosen = options.virtual if "xla" in text or device_of_chip(options.virtual) != "xla" else ""
    found = (chips.named(name, options.chips) for name in (chosen, *quoted) if name)
    named = [Framework.on(chip) for chip in filter(None, found)]
    gpus = [each for each in named if each.gpus][:1]
    if tpus := [each for each in named if not each.gpus][:1]:
        return [*tpus, *gpus]
    if "xla" in text:
        return [Framework("xla"), *gpus]
    return gpus if gpus and ("virtual" in text or "cuda" in text) else [TORCH, *gpus]
