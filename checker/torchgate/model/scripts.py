"""A launch line: a script, alone or behind a launcher, or an installed command."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from torchgate.model.workload import Workload

PYTHON = re.compile(r"(.*/)?python[\d.]*")
# The commands and modules whose only job is to start a script's ranks.
LAUNCHERS = ("torchrun", "accelerate", "deepspeed")
_LAUNCHING_MODULES = re.compile(
    r"torch\.distributed\.(run|launch)|accelerate\.commands\.\w+|deepspeed\.launcher\.\w+"
)
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_VISIBLE = "CUDA_VISIBLE_DEVICES"


def words_of(command: str | Sequence[object]) -> tuple[str, ...]:
    """Any assignments of variables stay in front. `python` is left out."""
    try:
        typed = shlex.split(command.replace("\\\n", " ")) if isinstance(command, str) else command
    except ValueError as error:
        raise ValueError(f"the script's command {command!r} cannot be read: {error}") from None
    assignments = list(takewhile(_ASSIGNMENT.match, map(str, typed)))
    words = [str(word) for word in typed[len(assignments) :]]
    while words and (PYTHON.fullmatch(words[0]) or words[0] == "-u"):
        del words[0]
    program = words[words[:1] == ["-m"] :][:1]
    if not program or program[0].startswith("-"):
        raise ValueError('give a script or "-m module" and its arguments, as in "train.py --tiny"')
    return *assignments, *words


def options_of(line: Sequence[str], env: dict[str, str]) -> dict[str, Any]:
    """The fields of a workload that a launch line sets. `env` outranks its assignments."""
    assignments = list(takewhile(_ASSIGNMENT.match, line))
    own = dict(each.split("=", 1) for each in assignments)
    gpus = len(own[_VISIBLE].split(",")) if _VISIBLE in own else None
    return {"script": tuple(line[len(assignments) :]), "env": own | env, "local_ranks": gpus}


def is_launcher(words: Sequence[str]) -> bool:
    if words[0] == "-m":
        return bool(_LAUNCHING_MODULES.fullmatch(words[1]))
    return words[0].rpartition("/")[2] in LAUNCHERS


def launched(words: Sequence[str]) -> Sequence[str]:
    """The script or module that a launcher seems to start, with its arguments."""
    for number in range(1 + (words[0] == "-m"), len(words)) if is_launcher(words) else ():
        if words[number].endswith((".py", ".sh")):
            return words[number:]
        if words[number] in ("-m", "--module"):
            return "-m", *(
                [e for e in words[number + 1 :] if re.fullmatch(r"[A-Za-z_][\w.]*", e)] or [""]
            )
    return words


def program_of(words: Sequence[str]) -> str:
    return words[1] if words[0] == "-m" else words[0]


def name_of(line: Sequence[str]) -> str:
    words = launched(options_of(line, {})["script"])
    if words[0] in ("bash", "sh") and words[1:]:
        words = words[1:]
    program = re.sub(r"\.(py|sh|__main__)$", "", program_of(words).rstrip("/"))
    return re.split(r"[./]" if words[0] == "-m" else "/", program)[-1]


def rank_variables(workload: Workload) -> dict[str, str]:
    """What torchrun gives the rank that is measured."""
    host, local = divmod(workload.rank, workload.local_devices)
    return {
        "RANK": str(workload.rank),
        "LOCAL_RANK": str(local),
        "GROUP_RANK": str(host),
        "WORLD_SIZE": str(workload.ranks),
        "LOCAL_WORLD_SIZE": str(workload.local_devices),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": "29500",
        "TORCHELASTIC_RUN_ID": "torchgate",
    }


def variables_for(workload: Workload) -> dict[str, str]:
    """Libraries take the best device that is installed, unless they are told otherwise."""
    variables = {}
    if workload.device != "xla":
        variables["USE_TORCH_XLA"] = "0"
    if workload.ranks and workload.device != "xla":  # Some read their rank as they are imported.
        variables |= rank_variables(workload)
    if workload.device == "cpu":
        variables |= {"CUDA_VISIBLE_DEVICES": "", "ACCELERATE_USE_CPU": "true"}
    if workload.device == "cpu" or (workload.chip and not workload.chip.tpu):
        # Lightning has torch_xla count the chips, which needs a type even where there are none.
        variables |= {"TPU_SKIP_MDS_QUERY": "1", "TPU_ACCELERATOR_TYPE": "v4-8"}
    return {name: value for name, value in variables.items() if name not in workload.env}
