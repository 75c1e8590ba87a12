"""Runs workers under Callgrind, and reads its dumps."""

from __future__ import annotations

import platform
import re
import shutil
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from torchgate.measure.workers.fork_chain import Python
from torchgate.measure.workers.launcher import Launcher
from torchgate.measure.workers.process import WorkerError
from torchgate.model.messages import CountInstructions
from torchgate.model.snapshot import Failure
from torchgate.model.timings import Instructions
from torchgate.model.workload import Workload

SLOWDOWN = 50
MAX_NAME = 120
_NOISE = re.compile(r"\(anonymous namespace\)::| \[clone [^\]]*\]|\[abi:\w+\]|'\d+$|@+[A-Z][\w.]*")
_CLONE = re.compile(r"\.(isra|part|constprop|cold|lto_priv|llvm|localalias)\b.*")
_OPERATOR = re.compile(r"operator(\(\)|<<=?|>>=?|<=?|>=?|->)")


def under_callgrind(plain: Python, scratch: str) -> Python:
    """The imports run uninstrumented, once. Each fork turns instrumentation on for itself."""
    valgrind = [
        *("valgrind", "--tool=callgrind", "--quiet", "--instr-atstart=no", "--vgdb=no"),
        *("--compress-strings=no", "--compress-pos=no", "--separate-recs=1"),
        *("--read-inline-info=no", f"--callgrind-out-file={scratch}/callgrind.%p"),
    ]
    # Idle threads spin for a time that depends on the scheduler.
    threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    return replace(
        plain,
        wrapper=valgrind,
        environ={**plain.environ, **threads},
        probes=False,
        timeout=SLOWDOWN * plain.timeout,
    )


def count(launcher: Launcher, workload: Workload, scratch: str) -> Instructions:
    if not shutil.which("valgrind", path=launcher.python.environ.get("PATH")):
        advice = "Install it, as with `apt-get install valgrind`, or set instructions=False."
        raise WorkerError(Failure("instructions=True needs valgrind, which is not on PATH", advice))
    if platform.machine() != "x86_64":
        raise WorkerError(
            Failure("instructions can be counted on x86-64 only", "Set instructions=False.")
        )
    try:
        with launcher.job(workload) as worker:
            reply = worker.call(CountInstructions(workload), SLOWDOWN * workload.timeout)
    except WorkerError as error:
        message = f"{error.failure.message} (under Callgrind)"
        raise WorkerError(replace(error.failure, message=message)) from None
    dumps = sorted(Path(scratch).glob(f"callgrind.{reply.pid}.*"))
    tables = []
    for dump in dumps:
        with dump.open(errors="replace") as lines:
            tables.append(parse(lines))
        dump.unlink()
    if len(tables) != 3 or tables[2].total() <= tables[1].total():
        advice = "Give --python the interpreter itself, not a script that starts it."
        raise WorkerError(Failure("Callgrind counted no instructions", advice))
    tables[2].subtract(tables[1])
    functions = {name: round(n / reply.loops, 1) for name, n in tables[2].most_common()}
    total = round(tables[2].total() / reply.loops, 1)
    return Instructions(total, {name: n for name, n in functions.items() if n})


def parse(lines: Iterable[str]) -> Counter[str]:
    """Each function's own instructions, without those of its callees."""
    counts: Counter[str] = Counter()
    library = function = ""
    after_call = False
    for line in lines:
        key, _, value = line.rstrip("\n").partition("=")
        if line[:1].isdigit():
            if not after_call and len(fields := line.split()) > 1:
                counts[function] += int(fields[1])
        elif key == "ob":
            library = value
        elif key == "fn":
            function = normalize(value, library)
        after_call = key == "calls"
    return counts


def normalize(symbol: str, library: str) -> str:
    """Drop addresses, paths, arguments and template parameters, which differ between builds."""
    if symbol.startswith("0x") or symbol == "???":
        return f"(unnamed in {re.split(r'[.-]', Path(library).name)[0]})"
    name = _CLONE.sub("", _NOISE.sub("", symbol))
    operator = _OPERATOR.search(name)
    name = _OPERATOR.sub("operator\0", name)
    while (shorter := re.sub(r"<[^<>]*>|\([^()]*\)|\{[^{}]*\}", "", name)) != name:
        name = shorter
    name = name.replace("operator ", "operator\1").replace(" const", "").rstrip(" &")
    name = re.sub(r":{3,}", "::", name.rpartition(" ")[2]).replace("\1", " ")
    return (name.replace("\0", operator[1] if operator else "") or symbol)[:MAX_NAME]
