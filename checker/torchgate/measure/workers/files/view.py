"""Gives each pass of a script a private view of the files, in the best way that the kernel allows.

The first way is overlays in a mount namespace. The second is a tree of copies and links, with
Landlock guarding the originals.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from torchgate.measure.workers.files import overlays, supervisor
from torchgate.measure.workers.files.link_tree import LinkTree
from torchgate.measure.workers.files.supervisor import Handler
from torchgate.measure.workers.process import HOUSEKEEPING_SECONDS, Worker, WorkerError
from torchgate.model.messages import Enter, MountOverlays, RestrictWrites
from torchgate.model.snapshot import Failure
from torchgate.model.write_access import WriteAccess, inside

_NO_PROTECTION = "this machine allows neither a mount namespace nor Landlock (Linux 6.2)"


@dataclass(frozen=True)
class View:
    checkout: Enter
    # Whether the handler for reads, if one was given, is being called.
    supervised: bool


@dataclass
class Views:
    """One for a whole run, which remembers what the machine allows and what has been said."""

    say: Callable[[str], None] = lambda line: None
    can_mount: bool = True
    said: set[str] = field(default_factory=set)

    def start(
        self,
        fork: Callable[[], Worker],
        checkout: Enter,
        access: WriteAccess,
        name: str,
        on_read: Handler | None = None,
    ) -> tuple[Worker, View]:
        """All passes with one `name` run at the same path, so they must not run at once."""
        folder = os.path.join(checkout.scratch, "views", name)
        reads = [on_read] if on_read else []
        if access.allows("/"):
            return fork(), View(checkout, False)
        for enter in (self._mount, self._link)[not self.can_mount :]:
            with ExitStack() as on_failure:
                worker = on_failure.enter_context(fork())
                os.makedirs(folder, exist_ok=True)
                worker.cleanup.callback(_remove, folder)
                worker.cleanup.callback(self._report_refusals, worker)
                if view := enter(worker, checkout, access, folder, reads):
                    on_failure.pop_all()
                    return worker, view
        raise AssertionError("a tree of links can always be made")

    def _mount(
        self,
        worker: Worker,
        checkout: Enter,
        access: WriteAccess,
        folder: str,
        reads: Sequence[Handler],
    ) -> View | None:
        request = MountOverlays(folder, overlays.mounts_for(access), checkout.top)
        try:
            mounts = worker.call(request, HOUSEKEEPING_SECONDS)
        except WorkerError:
            self.can_mount = False
            return None
        handler = overlays.Overlays(folder, mounts, worker.refused_writes).before_call
        return View(checkout, supervisor.supervise(worker, [*reads, handler], bool(reads)))

    def _link(
        self,
        worker: Worker,
        checkout: Enter,
        access: WriteAccess,
        folder: str,
        reads: Sequence[Handler],
    ) -> View:
        tree = LinkTree(os.path.join(folder, "root"), access.allows, worker.refused_writes)
        os.mkdir(tree.folder)
        if not access.allows(checkout.top):
            try:
                top = tree.mirror(checkout.top)
            except OSError as error:
                message = f"the project could not be copied: {error.filename}: {error.strerror}"
                raise WorkerError(Failure(message)) from None
            root = tree.folder + checkout.root
            checkout = replace(checkout, root=root, top=top, original=checkout.top)
        supervised = supervisor.supervise(worker, [*reads, tree.copy_linked_or_refuse], bool(reads))
        if not worker.call(_restriction(access, folder, supervised), HOUSEKEEPING_SECONDS):
            self._warn(checkout.original, tree.linked, supervised)
        worker.refuses_unseen = not supervised
        if checkout.original:
            worker.roots.append(checkout.root)
            worker.call(checkout, HOUSEKEEPING_SECONDS)
        return View(checkout, supervised)

    def _warn(self, project: str, linked: Sequence[str], supervised: bool) -> None:
        if supervised:
            self._say_once(
                f"warning: {_NO_PROTECTION}. The script runs in a copy of {project}. torchgate "
                "refuses its system calls that would write elsewhere, but the kernel does not "
                "protect those paths."
            )
        elif linked:
            more = f" and {len(linked) - 1} more" if linked[1:] else ""
            message = f"was not started: {_NO_PROTECTION}, so it cannot protect {linked[0]}{more}"
            advice = "These are too large to copy. If the script may change them, list them in "
            advice += "writes=[...] or --writes."
            raise WorkerError(Failure(message, advice, kind="unprotected"))
        else:
            self._say_once(
                f"warning: {_NO_PROTECTION}. The script runs in a copy of {project}, but torchgate "
                "cannot protect any path that it names from outside that copy."
            )

    def _report_refusals(self, worker: Worker) -> None:
        """A script may catch the error, and then do less than it does in production."""
        if refusal := worker.refusal():
            self._say_once(f"warning: {refusal}")

    def _say_once(self, line: str) -> None:
        if line not in self.said:
            self.said.add(line)
            self.say(line)


def _restriction(access: WriteAccess, folder: str, supervised: bool) -> RestrictWrites:
    """Landlock cannot leave out a folder inside an allowed one, as a project under /tmp is.

    The supervisor then guards that folder. Without one, only what lies beside it is allowed.
    """
    if supervised or not any(inside(p, w) for p in access.protected for w in access.writable):
        return RestrictWrites(access.writable)
    writable = tuple(path for each in access.writable for path in _beside(each, access))
    return RestrictWrites(writable, (("TMPDIR", tempfile.mkdtemp(dir=folder)),))


def _beside(path: str, access: WriteAccess) -> Iterator[str]:
    if not any(inside(each, path) for each in access.protected):
        yield path
    elif access.allows(path):
        for name in os.listdir(path):
            yield from _beside(os.path.join(path, name), access)


def _remove(folder: str) -> None:
    """An overlay leaves a folder without permissions, which only TemporaryDirectory can delete."""
    with tempfile.TemporaryDirectory(
        dir=os.path.dirname(folder), ignore_cleanup_errors=True
    ) as bin:
        os.rename(folder, os.path.join(bin, "view"))
