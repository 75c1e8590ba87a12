"""`torchgate check --watch`"""

from __future__ import annotations

import linecache
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NoReturn

from torchgate.cli import flags
from torchgate.cli.console import say
from torchgate.cli.project import policy_candidates
from torchgate.measure.run import open_launcher
from torchgate.measure.watch.cache import Cache
from torchgate.measure.watch.changes import Changes
from torchgate.model.errors import TorchgateError

MAX_NAMES = 3


def forever(
    given: Mapping[str, Any],
    output: Path | None,
    check: Callable[[Cache], object],
    failed: Callable[[TorchgateError], None],
) -> NoReturn:
    options = flags.options(given)
    policies = policy_candidates(given["policy"])
    inputs = [options.root / each for each in (*policies, given["baselines"])]
    changes = Changes(options.root, inputs, filter(None, [output]))
    with open_launcher(options) as (launcher, scratch):
        cache = Cache(launcher, scratch)
        while True:
            try:
                check(cache)
            except TorchgateError as error:
                failed(error)
                cache.results.clear()
                cache.reads.clear()
            say("watching for edits; Ctrl-C ends it")
            changed = sorted(changes.after_run(cache.reads.values()))
            rest = f" and {len(changed) - MAX_NAMES} more" if changed[MAX_NAMES:] else ""
            say(f"changed: {', '.join(changed[:MAX_NAMES])}{rest}")
            linecache.clearcache()
            cache.forget_imports()
