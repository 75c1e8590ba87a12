"""A script's command line, as it is typed after `python`."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence

from torchgate.model.workload import Workload

_PYTHON = re.compile(r"(.*/)?python[\d.]*")
_LAUNCHERS = ("torchrun", "accelerate", "deepspeed", "torch.distributed.run")


def words_of(command: str | Sequence[object]) -> tuple[str, ...]:
    try:
        typed = shlex.split(command.replace("\\\n", " ")) if isinstance(command, str) else command
    except ValueError as error:
        raise ValueError(f"the script's command {command!r} cannot be read: {error}") from None
    words = [str(word) for word in typed]
    while words and (_PYTHON.fullmatch(words[0]) or words[0] == "-u"):
        del words[0]
    program = words[words[:1] == ["-m"] :][:1]
    if not program or program[0].startswith("-"):
        raise ValueError('give a script or "-m module" and its arguments, as in "train.py --tiny"')
    if program[0] in _LAUNCHERS:
        raise ValueError(f"leave out {program[0]} and its options, and set ranks=N instead")
    if re.match(r"[A-Z_][A-Z0-9_]*=", words[0]):
        raise ValueError(f"leave out {words[0]}, and set it with env= instead")
    return tuple(words)


def program_of(words: Sequence[str]) -> str:
    return words[1] if words[0] == "-m" else words[0]


def name_of(words: Sequence[str]) -> str:
    program = program_of(words).rstrip("/").removesuffix(".py").removesuffix(".__main__")
    return re.split(r"[./]" if words[0] == "-m" else "/", program)[-1]


def variables_for(workload: Workload) -> dict[str, str]:
    """Libraries take the best device that is installed, unless they are told otherwise."""
    variables = {}
    if workload.device != "xla":
        variables["USE_TORCH_XLA"] = "0"
    if workload.device == "cpu":
        variables |= {"CUDA_VISIBLE_DEVICES": "", "ACCELERATE_USE_CPU": "true"}
    if workload.device == "cpu" or (workload.chip and not workload.chip.tpu):
        # Lightning has torch_xla count the chips, which needs a type even where there are none.
        variables |= {"TPU_SKIP_MDS_QUERY": "1", "TPU_ACCELERATOR_TYPE": "v4-8"}
    return {name: value for name, value in variables.items() if name not in workload.env}
