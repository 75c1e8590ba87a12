"""Makes another commit's worktree ready to run."""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

from torchgate.measure.base import ignored_data
from torchgate.measure.options import Options
from torchgate.measure.repo.git import Repository
from torchgate.measure.workers.environ import without_secrets
from torchgate.measure.workers.fork_chain import Checkout
from torchgate.measure.workers.launcher import Launcher
from torchgate.measure.workers.process import TAIL, Worker, WorkerError
from torchgate.measure.workers.progress import Progress
from torchgate.model.errors import InputError
from torchgate.model.messages import Shell
from torchgate.model.workload import DEFAULT_TIMEOUT

# A build gets this many times as long as a pass of a workload.
SLOWDOWN = 20


class SetupError(InputError):
    exit_code = 3


def trial_launcher(
    home: Launcher, tree: Repository, repository: Repository, options: Options, progress: Progress
) -> Launcher:
    """For a worktree that holds one version after another, as blame's and bisect's do."""
    if options.base_setup:
        ignored_data.take_back(repository, tree)
        build(options, tree.root, progress)
    ignored_data.link_into_base(repository, tree.top)
    # Links that were made for an earlier version may still be there.
    checkout = Checkout(tree.root, tree.top, repository.top, src_first=True, has_links=True)
    return Launcher(home.python, checkout, home)


def build(options: Options, folder: Path, progress: Progress) -> None:
    command = options.base_setup
    timeout = options.setup_timeout or SLOWDOWN * (options.timeout or DEFAULT_TIMEOUT)
    progress.say(f"setting up: {command}")
    with tempfile.NamedTemporaryFile() as log:
        try:
            with Worker.start([sys.executable], without_secrets(), folder) as worker:
                status = worker.call(Shell(command, log.name), timeout)
        except WorkerError as error:
            hint = " --setup-timeout sets the limit." if error.failure.kind == "timed-out" else ""
            raise SetupError(f"the set-up command {error}: {command}.{hint}") from None
        finally:
            log.seek(max(Path(log.name).stat().st_size - TAIL, 0))
            progress.echo("set-up")(log.read().decode(errors="replace"))
    if status:
        raise SetupError(f"the set-up command exited with status {status}: {command}")
