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
from torchgate.measure.watch.cache import Warm
from torchgate.measure.watch.polling import Changes
from torchgate.model.errors import TorchgateError

MAX_NAMES = 3


def forever(
    given: Mapping[str, Any],
    output: Path | None,
    check: Callable[[Warm], object],
    failed: Callable[[TorchgateError], None],
) -> NoReturn:
    options = flags.options(given)
    policies = policy_candidates(given["policy"])
    inputs = [options.root / each for each in (*policies, given["baselines"])]
    changes = Changes(options.root, inputs, filter(None, [output]), say)
    changes.follow([str(given["policy"])] if given["policy"] else [])
    with open_launcher(options) as (launcher, scratch):
        warm = Warm(launcher, scratch)
        while True:
            try:
                check(warm)
            except TorchgateError as error:
                failed(error)
            changes.follow(warm.modules)
            say("watching for edits; Ctrl-C ends it")
            changed = sorted(changes.during_run() or changes.wait())
            rest = f" and {len(changed) - MAX_NAMES} more" if changed[MAX_NAMES:] else ""
            say(f"changed: {', '.join(changed[:MAX_NAMES])}{rest}")
            linecache.clearcache()
            warm.forget(changed)
