"""Puts a worker into the sandbox, in the best way that the kernel allows.

Files get overlays in a mount namespace, or else a tree of copies and links with Landlock guarding
the originals. The network is guarded through seccomp.
"""

from __future__ import annotations

import os
import socket
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from ipaddress import ip_address
from pathlib import Path

from torchgate.measure.workers.process import HOUSEKEEPING_SECONDS, Worker, WorkerError
from torchgate.model.messages import Enter, HoldCalls, MountOverlays, RestrictWrites, Variables
from torchgate.model.paths import inside
from torchgate.model.peers import ANY_PEER, Peer
from torchgate.model.scripts import variables_for
from torchgate.model.snapshot import Failure
from torchgate.model.workload import Workload
from torchgate.sandbox import hub, libraries, overlays, processes
from torchgate.sandbox.access import SHARED_MEMORY, WriteAccess, for_workload
from torchgate.sandbox.calls import Call
from torchgate.sandbox.link_tree import LinkTree
from torchgate.sandbox.network import Network, peers_of_runtime
from torchgate.sandbox.supervisor import Handler, Supervisor
from torchgate.virtual.building import cache_folder, prune
from torchgate.virtual.cuda.records import GRAPHS_VARIABLE

_NO_SECCOMP = "does not let torchgate review system calls (seccomp's notifications, Linux 5.9)"


@dataclass(frozen=True)
class Permissions:
    files: WriteAccess
    peers: tuple[Peer, ...]
    # Each path that has a stub, with what takes its place.
    stubs: tuple[tuple[str, str], ...] = ()

    @property
    def is_offline(self) -> bool:
        return Peer(ANY_PEER) not in self.peers


def supervise(worker: Worker, handlers: Sequence[Handler], reads_too: bool = False) -> bool:
    """Until the worker is closed. Returns False if the kernel cannot.

    A worker that was forked from a supervised one has the same calls held as that one.
    """
    if worker.supervisor is None:
        if not processes.can_read_memory(worker.pid):
            return False
        ours, theirs = socket.socketpair()
        with ours, theirs:
            if not worker.call(HoldCalls(reads_too), HOUSEKEEPING_SECONDS, None, [theirs.fileno()]):
                return False
            listener = socket.recv_fds(ours, 1, 1, socket.MSG_CMSG_CLOEXEC)[1][0]
        worker.supervisor = Supervisor(listener)
        worker.cleanup.callback(worker.supervisor.close)
    worker.supervisor.handlers[worker.pid] = handlers
    worker.cleanup.callback(worker.supervisor.handlers.pop, worker.pid, None)
    return True


class Sandboxes:
    """One for a whole run, which remembers what the machine allows and what has been said."""

    def __init__(self, environ: Mapping[str, str], scratch: str) -> None:
        self.scratch = scratch
        self.say: Callable[[str], None] = lambda line: None
        self.said: set[str] = set()
        self.can_mount: bool | None = None
        self.networks: list[Network] = []
        self.proxies: dict[str, hub.HubProxy] = {}
        self.caches: dict[object, dict[str, str | None]] = {}
        self.lock = threading.Lock()
        self.cache = cache_folder(environ)

    @cached_property
    def own(self) -> Path:
        """The lasting cache, or the scratch folder if that cannot be written."""
        with suppress(OSError):
            self.cache.mkdir(parents=True, exist_ok=True)
        return self.cache if os.access(self.cache, os.W_OK) else Path(self.scratch)

    def permissions(
        self,
        workload: Workload,
        root: Path,
        checkouts: Sequence[Path],
        environ: Mapping[str, str],
        platform: str,
    ) -> Permissions:
        """`platform` is that of its real device, if it has one."""
        try:
            own = libraries.access_to(self.own, self.scratch)
            files = for_workload(root, checkouts, workload.writes, own, environ)
        except OSError as error:
            message = f"{error.filename}, which writes names, could not be made: {error.strerror}"
            raise WorkerError(Failure(message)) from None
        is_real = bool(platform) and (workload.device, platform) != ("xla", "CPU")
        runtime = peers_of_runtime(platform == "TPU", environ) if is_real else ()
        return Permissions(files, (*map(Peer.parse, workload.network), *runtime))

    def variables(self, workload: Workload, environ: Mapping[str, str], offline: bool) -> Variables:
        key = tuple(environ.items()), bool(workload.virtual)
        upstream = environ.get("HF_ENDPOINT") or hub.DEFAULT_ENDPOINT
        with self.lock:
            if key not in self.caches:
                prune(self.own / "triton")
                prune(self.own / "inductor")
                self.caches[key] = libraries.caches(self.own, self.scratch, environ, key[1])
                self.caches[key][GRAPHS_VARIABLE] = str(self.own / "inductor")
            variables = self.caches[key] | (variables_for(workload) if workload.script else {})
            if offline:
                variables |= {k: v for k, v in libraries.OFFLINE.items() if k not in workload.env}
                with suppress(OSError):  # Not even loopback is up.
                    if upstream not in self.proxies:
                        self.proxies[upstream] = hub.HubProxy(upstream, self._may_send_to_hub)
                    variables |= libraries.through_proxy(self.proxies[upstream].endpoint, environ)
        return tuple(variables.items())

    def close(self) -> None:
        while self.proxies:
            self.proxies.popitem()[1].close()

    def guard_imports(self, worker: Worker, reads_too: bool) -> bool:
        """For a process that imports libraries ahead. It is of no use if anything is refused."""
        own = libraries.access_to(self.own, self.scratch)
        own = replace(own, writable=("/dev", "/proc", *own.writable))

        def review(call: Call) -> None:
            for access in filter(lambda each: each.writes, call.accesses):
                path = access.real_path()
                is_shared = inside(path, SHARED_MEMORY) and not path.startswith("/dev/shm/sem.")
                is_free = (own.allows(path) and not is_shared) or "__pycache__" in path
                if not (is_free or access.fails_anyway(path)):
                    raise worker.refusals.of_write(path)

        network = Network(worker.pid, (), worker.refusals)
        return supervise(worker, [review, network.review], reads_too)

    def start(
        self,
        fork: Callable[[bool | None], Worker],
        checkout: Enter,
        allowed: Permissions,
        name: str,
        on_read: Handler | None,
        best_effort: bool,
    ) -> tuple[Worker, Enter]:
        """All passes with one `name` run at the same path, so they must not run at once.

        `fork` is told whether reads will be reviewed too. With None it may skip all imports.
        With `best_effort`, the worker runs with whatever protection the machine gives.
        """
        folder = os.path.join(self.scratch, "views", name)
        is_private = not allowed.files.allows("/")
        for path, _ in allowed.stubs:
            if allowed.files.allows(os.path.realpath(path)) or allowed.files.allows(
                os.path.realpath(os.path.dirname(path))
            ):
                advice = "Take it out of writes, or delete its stub."
                raise WorkerError(Failure(f"{path} has a stub, but writes covers it", advice))
        if is_private and self.can_mount is None:
            with self._in_folder(fork(None), folder) as trial:
                self._mount(trial, checkout, allowed, folder)
        reads_too = bool(on_read) or (is_private and not self.can_mount)
        with ExitStack() as on_failure:
            worker = on_failure.enter_context(self._in_folder(fork(reads_too), folder))
            worker.cleanup.callback(self._report_refusals, worker)
            handlers = [on_read] if on_read else []
            if is_private and self.can_mount:
                if not (mounted := self._mount(worker, checkout, allowed, folder)):
                    worker.close()
                    return self.start(fork, checkout, allowed, name, on_read, best_effort)
                handlers.append(mounted.review)
            elif is_private:
                tree, checkout = _link(worker, checkout, allowed, folder)
                handlers.append(tree.review)
            if allowed.is_offline:
                handlers.append(self._network(worker, allowed.peers).review)
            supervised = bool(handlers or worker.supervisor) and supervise(
                worker, handlers, reads_too
            )
            is_guarded = not is_private or self.can_mount
            if not is_guarded:
                request = RestrictWrites(allowed.files.writable)
                is_guarded = worker.call(request, HOUSEKEEPING_SECONDS) or supervised
            if not best_effort:
                _refuse_risks(bool(is_guarded), supervised or not allowed.is_offline)
            worker.refusals.stacks = Path(self.scratch, "views", f"{name}.stacks")
            on_failure.pop_all()
        return worker, replace(checkout, stacks=str(worker.refusals.stacks))

    def _in_folder(self, worker: Worker, folder: str) -> Worker:
        os.makedirs(folder, exist_ok=True)
        worker.cleanup.callback(_remove, folder)
        return worker

    def _mount(
        self, worker: Worker, checkout: Enter, allowed: Permissions, folder: str
    ) -> overlays.Overlays | None:
        required = checkout.top, os.path.realpath(tempfile.gettempdir()), SHARED_MEMORY
        request = MountOverlays(folder, overlays.mounts_for(allowed.files), required, allowed.stubs)
        if worker.supervisor:  # Its parent's guard would refuse the places of the stubs.
            supervise(worker, [])
        try:
            mounts = worker.call(request, HOUSEKEEPING_SECONDS)
        except WorkerError:
            self.can_mount = False
            return None
        self.can_mount = self.can_mount is not False
        return overlays.Overlays(folder, mounts, worker.refusals)

    def _network(self, worker: Worker, peers: Sequence[Peer]) -> Network:
        proxies = (Peer("127.0.0.1", each.server_port) for each in list(self.proxies.values()))
        network = Network(worker.pid, (*peers, *proxies), worker.refusals)
        self.networks.append(network)
        worker.cleanup.callback(self.networks.remove, network)
        return network

    def _may_send_to_hub(self, client_port: int, peer: Peer) -> bool:
        sockets = processes.bound_to(ip_address("127.0.0.1"), client_port)
        for network in (each for each in list(self.networks) if each.owns(sockets)):
            if network.allows(peer.host, peer.port):
                return True
            network.refusals.of_peer(peer)
        return False

    def _report_refusals(self, worker: Worker) -> None:
        """A script may catch the error, and then do less than it does in production."""
        for refusal in worker.refusals.shown():
            if (line := f"warning: {refusal}") not in self.said:
                self.said.add(line)
                self.say(line)


def _link(
    worker: Worker, checkout: Enter, allowed: Permissions, folder: str
) -> tuple[LinkTree, Enter]:
    access = allowed.files
    try:
        tree = LinkTree(os.path.join(folder, "root"), access.allows, worker.refusals)
        if not access.allows(checkout.top):
            root, top = tree.folder + checkout.root, tree.mirror(checkout.top)
            checkout = replace(checkout, root=root, top=top, original=checkout.top)
            worker.refusals.roots.append(root)
        for stub in allowed.stubs:
            tree.substitute(*stub)
        temporary = tree.stand_in(os.path.realpath(tempfile.gettempdir()))
    except OSError as error:
        message = f"the project could not be copied: {error.filename}: {error.strerror}"
        raise WorkerError(Failure(message)) from None
    return tree, replace(checkout, temporary=temporary)


def _refuse_risks(has_private_files: bool, has_private_network: bool) -> None:
    risks = {}
    if not has_private_files:
        risks["change your files"] = 'writes=["/"]', "--writes /"
    if not has_private_network:
        risks["send data to any host"] = 'network=["*"]', "--network '*'"
    if risks:
        lacks = "has neither mount namespaces nor Landlock, and " * (not has_private_files)
        options, flags = zip(*risks.values(), strict=True)
        raise WorkerError(
            Failure(
                f"was not started, since it could {' and '.join(risks)}: this machine "
                f"{lacks}{_NO_SECCOMP}",
                f"To accept the risk, set {' and '.join(options)}, or pass {' '.join(flags)}.",
                kind="unprotected",
            )
        )


def _remove(folder: str) -> None:
    """An overlay leaves a folder without permissions, which only TemporaryDirectory can delete."""
    with tempfile.TemporaryDirectory(
        dir=os.path.dirname(folder), ignore_cleanup_errors=True
    ) as bin:
        os.rename(folder, os.path.join(bin, "view"))
