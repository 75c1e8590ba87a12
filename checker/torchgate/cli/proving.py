"""`init`'s proof that a script will run in CI, where git's files are all that there is."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from torchgate.cli import stub
from torchgate.cli.console import emit, say
from torchgate.measure import trial
from torchgate.measure.options import Options
from torchgate.measure.repo.git import Repository
from torchgate.measure.stubbing import Stubbing, Unknown
from torchgate.measure.trial import Trial
from torchgate.measure.workers.progress import Progress
from torchgate.model.snapshot import Result
from torchgate.model.summary import summarise
from torchgate.rules.notes import MissingKernel

MAX_SHOWN = 10


def prove(options: Options) -> tuple[Result, list[str]]:
    """Writes stubs. Returns what the script gave here, and what stands between it and CI."""
    say("running the script, to see which packages and files it needs")
    progress, stubbing = Progress(say), Stubbing(options.root, options.python, os.environ)
    here = trial.run(options, progress)
    if here.result.error:
        return here.result, [f"The script {_failure(here.result)}"]
    for note in (each for each in here.result.notes if each.rule == MissingKernel.id):
        say(f"warning: {note.message}")
    unknown, data = [], list(trial.untracked_data(here, stubbing.tracked, options.root))
    for path in data:
        try:
            stub.write(stubbing, path)
        except Unknown as error:
            unknown.append(str(error))
    if len(unknown) < len(data):
        say("running it on the stubs")
        here = trial.run(options, progress)
        if here.result.error:
            advice = "Delete the stub that it cannot use, and commit a made-up file in its place."
            return here.result, [f"On the stubs, the script {_failure(here.result)} {advice}"]
    say("running it in a clean clone")
    repository = Repository.find(options.root)
    top = repository.top if repository else options.root
    clone = trial.in_clean_clone(options, stubbing.tracked, top, progress)
    missing = list(_missing(here, clone, stubbing))
    if not missing:
        emit("A clean clone gives the same figures.\n")
    return here.result, [*missing, *(unknown if missing else ())][:MAX_SHOWN]


def _missing(here: Trial, clone: Trial, stubbing: Stubbing) -> Iterator[str]:
    for file in (each for each in clone.files if each not in stubbing.tracked):
        remedy = "Install its package." if file.suffix == ".py" else stubbing.remedy(file)
        yield f"It reads {file}, which CI will not have. {remedy}"
    if clone.result.error:
        yield f"In a clean clone, the script {_failure(clone.result)}"
    elif names := _differences(here.result, clone.result):
        yield f"In a clean clone, these figures differ: {', '.join(names[:5])}."
    else:
        return
    said = clone.result.error.message if clone.result.error else ""
    named = {*stubbing.words(Path(os.devnull)), *re.findall(r"\w+", said)}
    for name in sorted(trial.left_out() & {"PYTHONPATH", *filter(str.isupper, named)}):
        yield f"{name} is set here. If the job needs it, set it with env= or in the workflow."
    for file in (e for e in here.files if e not in stubbing.tracked and e not in clone.files):
        yield f"It read {stubbing.shown(file)}, which git does not have. {stubbing.remedy(file)}"


def _differences(first: Result, second: Result) -> list[str]:
    one, other = (each.counters | each.cost for each in map(summarise, (first, second)))
    return sorted(name for name in one | other if one.get(name) != other.get(name))


def _failure(result: Result) -> str:
    assert result.error
    at = "".join(f" at {each.file}:{each.line}" for each in result.error.locations[:1])
    what = result.error.message.rstrip(".").removeprefix("the script ")
    return f"{what}{at}. {result.error.advice}".strip()
